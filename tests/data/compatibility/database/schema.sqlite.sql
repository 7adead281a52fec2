CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);

CREATE TABLE users (
    id INTEGER NOT NULL,
    name TEXT NOT NULL,
    created_at DOUBLE NOT NULL,
    token_sha256 TEXT,
    CONSTRAINT pk_users PRIMARY KEY (id),
    CONSTRAINT uq_users_token_sha256 UNIQUE (token_sha256)
);

CREATE TABLE sessions (
    sha256 TEXT NOT NULL,
    token_sha256 TEXT NOT NULL,
    expires_at DOUBLE NOT NULL,
    CONSTRAINT pk_sessions PRIMARY KEY (sha256)
);

CREATE TABLE jobs (
    id TEXT NOT NULL,
    status TEXT NOT NULL,
    file_name TEXT NOT NULL,
    ensemble_hash TEXT NOT NULL,
    provenance JSON NOT NULL,
    warnings JSON NOT NULL,
    n_stimuli INTEGER NOT NULL,
    work BIGINT NOT NULL,
    turn INTEGER NOT NULL,
    cost DOUBLE NOT NULL,
    cost_done DOUBLE NOT NULL,
    sent_at DOUBLE NOT NULL,
    created_at DOUBLE NOT NULL,
    started_at DOUBLE,
    finished_at DOUBLE,
    lacking_since DOUBLE,
    error TEXT,
    owner_id INTEGER,
    CONSTRAINT pk_jobs PRIMARY KEY (id),
    CONSTRAINT fk_jobs_owner_id FOREIGN KEY(owner_id) REFERENCES users (id)
);

CREATE TABLE outlines (
    job_id TEXT NOT NULL,
    outline TEXT NOT NULL,
    CONSTRAINT pk_outlines PRIMARY KEY (job_id),
    CONSTRAINT fk_outlines_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);

CREATE TABLE stimuli (
    job_id TEXT NOT NULL,
    stimulus INTEGER NOT NULL,
    "row" INTEGER NOT NULL,
    run INTEGER NOT NULL,
    text TEXT NOT NULL,
    cells TEXT NOT NULL,
    regions TEXT NOT NULL,
    baselines TEXT NOT NULL,
    tokens BLOB NOT NULL,
    words BLOB NOT NULL,
    CONSTRAINT pk_stimuli PRIMARY KEY (job_id, stimulus),
    CONSTRAINT fk_stimuli_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);

CREATE TABLE units (
    job_id TEXT NOT NULL,
    unit INTEGER NOT NULL,
    model TEXT NOT NULL,
    run INTEGER NOT NULL,
    cost DOUBLE NOT NULL,
    expiries INTEGER NOT NULL,
    token TEXT,
    lease_ends_at DOUBLE,
    CONSTRAINT pk_units PRIMARY KEY (job_id, unit),
    CONSTRAINT fk_units_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);

CREATE TABLE results (
    job_id TEXT NOT NULL,
    stimulus INTEGER NOT NULL,
    model TEXT NOT NULL,
    surprisal DOUBLE,
    bare_surprisal DOUBLE,
    entropy_before DOUBLE,
    entropy DOUBLE,
    entropy_reduction DOUBLE,
    similarity DOUBLE,
    pseudo_surprisal DOUBLE,
    adapted_surprisal DOUBLE,
    per_token BLOB NOT NULL,
    CONSTRAINT pk_results PRIMARY KEY (job_id, stimulus, model),
    CONSTRAINT fk_results_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);

CREATE TABLE points (
    job_id TEXT NOT NULL,
    stimulus INTEGER NOT NULL,
    continuations TEXT,
    vectors BLOB,
    CONSTRAINT pk_points PRIMARY KEY (job_id, stimulus),
    CONSTRAINT fk_points_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);

CREATE TABLE workers (
    id TEXT NOT NULL,
    device TEXT NOT NULL,
    live_until DOUBLE NOT NULL,
    CONSTRAINT pk_workers PRIMARY KEY (id)
);

CREATE INDEX ix_jobs_status ON jobs (status);

CREATE INDEX ix_jobs_owner_id_created_at ON jobs (owner_id, created_at);

CREATE INDEX ix_stimuli_job_id_run_stimulus ON stimuli (job_id, run, stimulus);

CREATE INDEX ix_units_lease_ends_at ON units (lease_ends_at);
