-- From format 1 to format 2: reviews, the console's tokens, and the worklist.

-- A reader's word on one object of one result. Each reader's latest row for an object stands.
CREATE TABLE review (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id INTEGER NOT NULL REFERENCES job,
    object INTEGER NOT NULL,               -- its place in the result's objects, from 1
    flagged INTEGER NOT NULL,              -- whether the result flags it
    decision TEXT NOT NULL,                -- confirmed, rejected, withdrawn
    reader TEXT NOT NULL,
    time INTEGER NOT NULL
) STRICT;
CREATE INDEX review_by_object ON review (job_id, object);
CREATE TRIGGER review_is_never_changed BEFORE UPDATE ON review
BEGIN SELECT RAISE(ABORT, 'reviews are append-only'); END;
CREATE TRIGGER review_is_never_cut BEFORE DELETE ON review
BEGIN SELECT RAISE(ABORT, 'reviews are append-only'); END;

-- Who may use the console. The secret itself is not kept.
CREATE TABLE token (
    sha256 TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    scope TEXT NOT NULL,                   -- console, metrics
    created INTEGER NOT NULL,
    revoked INTEGER
) STRICT;
CREATE UNIQUE INDEX token_by_name ON token (name COLLATE NOCASE) WHERE revoked IS NULL;

-- The worklist is derived from the other tables. The triggers below note each slide that changes,
-- whichever process changes it, and the node lists those afresh before it answers.
CREATE TABLE listed_case (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rank INTEGER NOT NULL DEFAULT 0,       -- lower is more urgent
    score REAL,
    received INTEGER NOT NULL DEFAULT 0,   -- its latest slide or result
    shelves INTEGER NOT NULL DEFAULT 0,    -- a bit for each filter that it passes
    search TEXT NOT NULL DEFAULT '',       -- in lower case
    number TEXT NOT NULL,                  -- the accession number, else the study's UID
    patient TEXT NOT NULL,                 -- a hash of what tells patients apart
    summary TEXT,                          -- JSON
    UNIQUE (number, patient)
) STRICT;

-- Each accession number and study UID that a case's instances state. Cases that share one may be one.
CREATE TABLE listed_key (
    key TEXT NOT NULL,
    case_id INTEGER NOT NULL REFERENCES listed_case ON DELETE CASCADE,
    PRIMARY KEY (key, case_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX listed_key_by_case ON listed_key (case_id);

CREATE TABLE listed_slide (
    slide_id INTEGER PRIMARY KEY,
    case_id INTEGER NOT NULL REFERENCES listed_case,
    rank INTEGER NOT NULL,
    score REAL,
    status TEXT NOT NULL,
    verdict TEXT,
    failing INTEGER NOT NULL,
    summary TEXT NOT NULL                  -- JSON
) STRICT;
CREATE INDEX listed_slide_by_case ON listed_slide (case_id, rank, score DESC);
CREATE INDEX listed_slide_by_status ON listed_slide (status, verdict);
CREATE INDEX listed_slide_failing ON listed_slide (slide_id) WHERE failing;

CREATE TABLE changed (slide_id INTEGER PRIMARY KEY) STRICT;
INSERT INTO changed SELECT id FROM slide;

CREATE TRIGGER slide_added AFTER INSERT ON slide
BEGIN INSERT INTO changed VALUES (new.id) ON CONFLICT DO NOTHING; END;
CREATE TRIGGER slide_changed AFTER UPDATE ON slide
BEGIN INSERT INTO changed VALUES (new.id) ON CONFLICT DO NOTHING; END;
CREATE TRIGGER slide_removed AFTER DELETE ON slide
BEGIN INSERT INTO changed VALUES (old.id) ON CONFLICT DO NOTHING; END;
CREATE TRIGGER task_changed AFTER UPDATE ON task
BEGIN INSERT INTO changed VALUES (new.slide_id) ON CONFLICT DO NOTHING; END;
CREATE TRIGGER job_added AFTER INSERT ON job BEGIN
    INSERT INTO changed SELECT slide_id FROM task WHERE id = new.task_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER job_changed AFTER UPDATE ON job BEGIN
    INSERT INTO changed SELECT slide_id FROM task WHERE id = new.task_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER delivery_added AFTER INSERT ON delivery BEGIN
    INSERT INTO changed SELECT slide_id FROM job JOIN task ON task.id = task_id
    WHERE job.id = new.job_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER delivery_changed AFTER UPDATE ON delivery BEGIN
    INSERT INTO changed SELECT slide_id FROM job JOIN task ON task.id = task_id
    WHERE job.id = new.job_id ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER review_added AFTER INSERT ON review BEGIN
    INSERT INTO changed SELECT slide_id FROM job JOIN task ON task.id = task_id
    WHERE job.id = new.job_id ON CONFLICT DO NOTHING;
END;
