-- From format 2 to format 3: a slide's facts, from which its status is computed. format_3.rs does
-- the rest.

-- A job that is called off is now removed. These have no results, and nothing has shown them.
DELETE FROM job WHERE state = 'cancelled';
DELETE FROM task WHERE id NOT IN (SELECT task_id FROM job)
    AND slide_id IN (SELECT id FROM slide WHERE state IN ('routed', 'unrouted'));

-- Each change to a slide's rows now comes with one to its own.
DROP TRIGGER task_changed;
DROP TRIGGER job_added;
DROP TRIGGER job_changed;
DROP TRIGGER delivery_added;
DROP TRIGGER delivery_changed;

ALTER TABLE slide ADD changed INTEGER;           -- the start of the quiet period, until it is routed
ALTER TABLE slide ADD deadline INTEGER;          -- when routing is due
ALTER TABLE slide ADD wait_reason TEXT;
ALTER TABLE slide ADD no_route TEXT;             -- why no route matched
ALTER TABLE slide ADD not_one_slide INTEGER NOT NULL DEFAULT 0;
ALTER TABLE slide ADD dismissed INTEGER NOT NULL DEFAULT 0;
UPDATE slide SET changed = active, deadline = active WHERE state IN ('waiting', 'held');
UPDATE slide SET no_route = reason WHERE state = 'unrouted';
UPDATE slide SET dismissed = 1 WHERE state = 'dismissed';
-- The status, its reason and has_level are copies, for listing, of what the facts give.
ALTER TABLE slide RENAME state TO status;
ALTER TABLE slide ADD has_level INTEGER NOT NULL DEFAULT 0;
ALTER TABLE slide RENAME revision TO stamp;      -- random, and new with each change
CREATE INDEX slide_by_deadline ON slide (deadline) WHERE deadline IS NOT NULL;
CREATE INDEX slide_by_container ON slide (study_uid, container_id, has_level);

-- Slides that share a key may be one. It is a series, or a study's frame of reference or acquisition.
CREATE TABLE slide_key (
    key TEXT NOT NULL,
    slide_id INTEGER NOT NULL REFERENCES slide ON DELETE CASCADE,
    PRIMARY KEY (key, slide_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX slide_key_by_slide ON slide_key (slide_id);
DROP INDEX instance_by_series;
DROP INDEX instance_by_frame;

ALTER TABLE instance ADD layout_sha256 TEXT;     -- of its frames' positions and its ICC profile
ALTER TABLE instance ADD source TEXT NOT NULL DEFAULT '';  -- who first sent its present details
ALTER TABLE instance ADD is_level INTEGER NOT NULL DEFAULT 0;
UPDATE instance SET is_level = header ->> 'role' IS NOT 'Thumbnail',
    source = coalesce((SELECT min(source) FROM origin WHERE instance_id = id), '');

-- What an instance was before each correction, numbered from 0.
CREATE TABLE instance_version (
    instance_id INTEGER NOT NULL REFERENCES instance,
    number INTEGER NOT NULL,
    source TEXT NOT NULL,
    file_sha256 TEXT NOT NULL,
    details TEXT,                                -- JSON
    PRIMARY KEY (instance_id, number)
) STRICT;

-- Until now only the audit log knew them.
INSERT INTO instance_version
WITH arrival AS (
    SELECT instance.id, sequence, entry ->> 'event' AS event, entry ->> '$.peer.name' AS source,
        entry ->> '$.objects[0].sha256' AS file_sha256,
        row_number() OVER (PARTITION BY instance.id ORDER BY sequence) AS place
    FROM audit CROSS JOIN instance ON sop_instance_uid = entry ->> '$.objects[0].sop_instance_uid'
    WHERE json_valid(entry) AND entry ->> 'event' IN ('received', 'corrected') AND revision > 0
)
SELECT id, row_number() OVER (PARTITION BY id ORDER BY sequence) - 1, source, file_sha256, NULL
FROM arrival
WHERE (place = 1 OR event = 'corrected') AND source IS NOT NULL AND file_sha256 IS NOT NULL;
-- The last of each is the present one.
UPDATE instance SET source = present.source
FROM (SELECT instance_id, source, max(number) FROM instance_version GROUP BY 1) AS present
WHERE instance_id = id;
DELETE FROM instance_version
WHERE (instance_id, number) IN (SELECT instance_id, max(number) FROM instance_version GROUP BY 1);

-- A rerun that was asked for before the slide last changed has lapsed.
ALTER TABLE task ADD asked TEXT;                 -- retry, rerun
UPDATE task SET asked = (
    SELECT CASE entry ->> 'event' WHEN 'rerun_asked' THEN 'rerun' WHEN 'retry_asked' THEN 'retry' END
    FROM audit WHERE audit.slide_id = task.slide_id AND json_valid(entry)
        AND (entry ->> 'event' IN ('rerun_asked', 'retry_asked', 'corrected', 'regrouped')
             OR entry ->> 'detail' = 'A new instance.')
    ORDER BY sequence DESC LIMIT 1
) WHERE rerun;
ALTER TABLE task DROP rerun;
ALTER TABLE task ADD succeeds TEXT NOT NULL DEFAULT '[]';   -- JSON list of bundles' names
ALTER TABLE task ADD replaces TEXT NOT NULL DEFAULT '[]';   -- JSON list of tasks
ALTER TABLE task ADD lacks_bundle INTEGER NOT NULL DEFAULT 0;

ALTER TABLE job ADD thumbnails TEXT NOT NULL DEFAULT '{}';  -- JSON, like inputs
ALTER TABLE job ADD cites_lost TEXT NOT NULL DEFAULT '[]';  -- JSON list of lost reports' UIDs
ALTER TABLE job ADD damaged INTEGER NOT NULL DEFAULT 0;
UPDATE job SET thumbnails = (
    SELECT json_group_object(CAST(instance.id AS TEXT), revision) FROM task JOIN instance USING (slide_id)
    WHERE task.id = job.task_id AND NOT is_level
);

-- A file that was stored just as its result was superseded is not asked about.
UPDATE delivery SET state = 'stored'
WHERE state = 'uncommitted' AND job_id IN (SELECT id FROM job WHERE state != 'current');

-- A copy, for choosing the next, of each batch of deliveries that may leave.
CREATE TABLE batch (
    slide_id INTEGER NOT NULL REFERENCES slide ON DELETE CASCADE,
    job_id INTEGER NOT NULL,
    destination TEXT NOT NULL,
    is_commitment INTEGER NOT NULL,
    has_failed INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    due INTEGER NOT NULL
) STRICT;
CREATE INDEX batch_by_slide ON batch (slide_id);
CREATE INDEX batch_in_order ON batch (destination, is_commitment, has_failed, priority DESC, due, job_id);
CREATE INDEX commitment_by_job ON commitment (job_id, destination);

CREATE TABLE result_file (
    job_id INTEGER NOT NULL REFERENCES job,
    name TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (job_id, name)
) STRICT, WITHOUT ROWID;
INSERT INTO result_file SELECT job.id, hash.key, hash.value
FROM job CROSS JOIN memo ON name = 'file_hashes_of ' || uid_seed, json_each(memo.value) AS hash;
DELETE FROM memo WHERE name GLOB 'file_hashes_of *';

-- What the node sent after the backup from which the ledger was restored.
CREATE TABLE lost_report (
    sop_instance_uid TEXT PRIMARY KEY,
    report TEXT NOT NULL                         -- JSON
) STRICT;
CREATE TABLE lost_report_source (
    instance_uid TEXT NOT NULL,                  -- it may not have come again yet
    report_uid TEXT NOT NULL REFERENCES lost_report,
    PRIMARY KEY (instance_uid, report_uid)
) STRICT, WITHOUT ROWID;

-- A label or a refused instance, of whose slide no level has come.
CREATE TABLE missing (
    sop_instance_uid TEXT PRIMARY KEY,
    study_uid TEXT NOT NULL,
    series_uid TEXT NOT NULL,
    frame_of_reference_uid TEXT,
    container_id TEXT,
    is_level INTEGER NOT NULL,
    is_piece INTEGER NOT NULL,                   -- if so, only its own arrival ends it
    header TEXT NOT NULL,                        -- JSON
    reason TEXT NOT NULL,
    time INTEGER NOT NULL,
    case_id INTEGER                              -- absent until the worklist has it
) STRICT;
CREATE INDEX missing_by_study ON missing (study_uid);
CREATE INDEX missing_by_case ON missing (case_id);

-- Cases of the worklist that a missing slide has left.
CREATE TABLE changed_case (case_id INTEGER PRIMARY KEY) STRICT;
CREATE TRIGGER missing_removed AFTER DELETE ON missing WHEN old.case_id IS NOT NULL
BEGIN INSERT INTO changed_case VALUES (old.case_id) ON CONFLICT DO NOTHING; END;

-- Instances that were refused.
CREATE TABLE refused (
    cause TEXT PRIMARY KEY,
    count INTEGER NOT NULL
) STRICT;
