-- Squared Procrustes correlations of each embedding with each other one, and with the true and human spaces.
CREATE OR REPLACE VIEW alignments AS
SELECT DISTINCT
    job, study, condition, other, r2, ci_low, ci_high, is_reference, position, other_position,
    is_main AND NOT EXISTS (
        FROM stored.fits AS o WHERE (o.analysis, o.condition) = (a.analysis, a.other) AND NOT o.is_main
    ) AS is_main
FROM stored.standing
JOIN stored.alignments AS a USING (analysis)
JOIN stored.fits USING (analysis, condition);
