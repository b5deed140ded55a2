-- The manifest that each study now follows. A whole job replaces all its studies, and `--only` just those named.
CREATE OR REPLACE VIEW studies AS
WITH standing AS (
    SELECT job, manifest, unnest(studies) AS study, resolved
    FROM stored.manifests AS m
    ANTI JOIN stored.manifests AS later ON later.job = m.job AND later.is_whole AND later.manifest > m.manifest
)

SELECT job, study, manifest, resolved::JSON AS resolved
FROM standing
QUALIFY manifest = max(manifest) OVER (PARTITION BY job, study);
