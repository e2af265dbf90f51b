//! `export` and `import` between sled and PostgreSQL.

use std::process::Command;

use stomp_spec_tests::{Broker, Frame, Postgres, stompede};

use super::on_database;
use crate::run::{Run, ask, export_from, restore};

fn on(postgres: &Postgres, command: &str) -> Command {
    let mut process = stompede();
    process.args([command, "--store-url", &postgres.url()]);
    process
}

/// Without the first line, whose epoch grows.
fn contents(export: &str) -> Vec<&str> {
    export.lines().skip(1).collect()
}

#[test]
#[ignore = "needs Debian's postgresql"]
fn a_broker_moves_from_sled_to_postgres_and_back() {
    let (postgres, mut single) = (Postgres::start(), Broker::start());
    let mut client = single.connect();
    // More than one batch of an import.
    client.request_all((0..60).map(|number| Frame::send("/queue/a", format!("{number:010}").repeat(9000))));
    client
        .request(Frame::send("/queue/b", "job").with("AMQ_SCHEDULED_DELAY", "1h").with("_AMQ_DUPL_ID", "d"));
    single.terminate();
    let export = export_from(&single.data_dir()).succeeds();

    on(&postgres, "export").fails_with(&["holds no store"]);
    let cut_short = export.trim_end().rsplit_once('\n').unwrap().0;
    on(&postgres, "import").input(cut_short).fails_with(&["cannot import"]);
    on(&postgres, "import").input(&export).succeeds();
    on(&postgres, "import").input(&export).fails_with(&["already holds"]);
    assert!(contents(&on(&postgres, "export").succeeds()) == contents(&export));

    let shared = on_database(&postgres.url()).start();
    on(&postgres, "export").fails_with(&["another broker is active"]);
    let live = ask(&shared, &["export"]).succeeds();
    assert!(contents(&live) == contents(&export));
    assert!(contents(&ask(&restore(live), &["export"]).succeeds()) == contents(&export));
}
