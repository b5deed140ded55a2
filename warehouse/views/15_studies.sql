-- The manifest that each study now follows. A whole job replaces all its studies, and `--only` just those named.
CREATE OR REPLACE VIEW studies AS
SELECT job, study, kind, family, position, test, manifest, resolved::JSON AS resolved
FROM stored.manifests AS m
ANTI JOIN stored.manifests AS later ON later.job = m.job AND later.is_whole AND later.manifest > m.manifest
JOIN stored.studies USING (manifest)
QUALIFY manifest = max(manifest) OVER (PARTITION BY job, study);
