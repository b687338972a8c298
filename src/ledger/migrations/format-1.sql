-- Format 1. Times are milliseconds since 1970 UTC. Hashes are hexadecimal SHA-256.

-- One scan. Its instances may be regrouped as more arrive; its number is never reused.
CREATE TABLE slide (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study_uid TEXT NOT NULL,
    series_uid TEXT NOT NULL,
    container_id TEXT,
    accession_number TEXT,
    state TEXT NOT NULL,                   -- waiting, routed, held, unrouted, dismissed
    reason TEXT,
    revision INTEGER NOT NULL DEFAULT 0,   -- counts news, each of which restarts the timers
    whole INTEGER NOT NULL DEFAULT 0,      -- no part is known or suspected to be missing
    received INTEGER NOT NULL,             -- its first instance
    active INTEGER NOT NULL                -- its latest receipt, result or delivery
) STRICT;
CREATE INDEX slide_by_state ON slide (state);
CREATE INDEX slide_by_case ON slide (accession_number, study_uid);

-- The row outlives the file, so that a slide that is sent again is known.
CREATE TABLE instance (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slide_id INTEGER NOT NULL REFERENCES slide,
    sop_instance_uid TEXT NOT NULL UNIQUE,
    study_uid TEXT NOT NULL,
    series_uid TEXT NOT NULL,
    frame_of_reference_uid TEXT,
    container_id TEXT,
    revision INTEGER NOT NULL DEFAULT 0,   -- counts corrections
    file_sha256 TEXT NOT NULL,             -- the file is spool/<file_sha256>.dcm
    pixel_sha256 TEXT NOT NULL,
    size_bytes INTEGER NOT NULL,
    spooled INTEGER NOT NULL,              -- 0 once the file is deleted
    received INTEGER NOT NULL,
    header TEXT NOT NULL                   -- JSON
) STRICT;
CREATE INDEX instance_by_slide ON instance (slide_id);
CREATE INDEX instance_by_series ON instance (series_uid);
CREATE INDEX instance_by_frame ON instance (study_uid, frame_of_reference_uid);
CREATE INDEX instance_by_container ON instance (study_uid, container_id);
CREATE INDEX instance_in_spool ON instance (slide_id) WHERE spooled;
CREATE INDEX instance_by_file ON instance (file_sha256) WHERE spooled;

-- Each way by which an instance came. STOW-RS has the node's own title.
CREATE TABLE origin (
    instance_id INTEGER NOT NULL REFERENCES instance,
    source TEXT NOT NULL,
    called_ae_title TEXT NOT NULL,
    PRIMARY KEY (instance_id, source, called_ae_title)
) STRICT, WITHOUT ROWID;

-- A copy of each lies in bundles/<sha256>/.
CREATE TABLE bundle (
    sha256 TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    added INTEGER NOT NULL
) STRICT;

-- What a slide is owed from one bundle: a current result, at these destinations.
CREATE TABLE task (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    slide_id INTEGER NOT NULL REFERENCES slide,
    bundle_sha256 TEXT NOT NULL REFERENCES bundle,
    priority INTEGER NOT NULL,
    destinations TEXT NOT NULL,            -- JSON list of names
    rerun INTEGER NOT NULL DEFAULT 0       -- an operator has asked for a new result
) STRICT;
CREATE INDEX task_by_slide ON task (slide_id);

-- One analysis, however often it is tried. Its results lie in results/<uid_seed>/.
CREATE TABLE job (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task_id INTEGER NOT NULL REFERENCES task,
    bundle_sha256 TEXT NOT NULL REFERENCES bundle,
    cause TEXT NOT NULL,                   -- first, late_instance, correction, rerun
    inputs TEXT NOT NULL,                  -- JSON object: instance id to revision
    uid_seed TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,                   -- queued, running, cancelled, current, superseded, doubled, withheld
    crashes INTEGER NOT NULL DEFAULT 0,
    faults INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    not_before INTEGER NOT NULL DEFAULT 0,
    note TEXT,                             -- the last failure, or why it is withheld
    created INTEGER NOT NULL,
    finished INTEGER,
    summary TEXT                           -- JSON: verdict, score, reason, files
) STRICT;
CREATE INDEX job_by_task ON job (task_id);
CREATE INDEX job_by_state ON job (state);
CREATE UNIQUE INDEX job_one_current ON job (task_id) WHERE state = 'current';
CREATE UNIQUE INDEX job_one_unfinished ON job (task_id) WHERE state IN ('queued', 'running');

-- The outbox: one result file for one destination. A job's rows stand in the order of sending.
CREATE TABLE delivery (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id INTEGER NOT NULL REFERENCES job,
    destination TEXT NOT NULL,
    file TEXT NOT NULL,
    sop_class_uid TEXT NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    is_report INTEGER NOT NULL,
    state TEXT NOT NULL,                   -- pending, uncommitted, stored, committed, refused, cancelled
    failures INTEGER NOT NULL DEFAULT 0,   -- while the destination was up
    losses INTEGER NOT NULL DEFAULT 0,     -- times that Storage Commitment was denied
    not_before INTEGER NOT NULL DEFAULT 0,
    note TEXT,
    changed INTEGER NOT NULL,
    UNIQUE (job_id, destination, file)
) STRICT;
CREATE INDEX delivery_by_state ON delivery (state, destination);

-- Requests for Storage Commitment that may still be answered.
CREATE TABLE commitment (
    transaction_uid TEXT PRIMARY KEY,
    job_id INTEGER NOT NULL REFERENCES job,
    destination TEXT NOT NULL
) STRICT;

-- Destinations that are down.
CREATE TABLE outage (
    destination TEXT PRIMARY KEY,
    problem TEXT NOT NULL,
    since INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    not_before INTEGER NOT NULL
) STRICT;

-- What was accepted and dropped because it is no slide.
CREATE TABLE discarded (
    sop_class_uid TEXT PRIMARY KEY,
    count INTEGER NOT NULL
) STRICT;

-- Single values, as JSON, that have to survive a restart.
CREATE TABLE memo (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- hash = SHA-256 of the previous hash, a line feed and the entry.
CREATE TABLE audit (
    sequence INTEGER PRIMARY KEY,
    slide_id INTEGER,
    entry TEXT NOT NULL,                   -- JSON
    hash TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_slide ON audit (slide_id) WHERE slide_id IS NOT NULL;
CREATE TRIGGER audit_is_never_changed BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
CREATE TRIGGER audit_is_never_cut BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
