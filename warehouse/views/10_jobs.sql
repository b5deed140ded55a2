-- Each job's latest manifest.
CREATE OR REPLACE VIEW jobs AS
SELECT job, manifest, digest, submitted_at, resolved::JSON AS resolved
FROM stored.manifests
QUALIFY manifest = max(manifest) OVER (PARTITION BY job);
