//! Runs the examples of the README and the manual.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use stomp_spec_tests::{Broker, Client, Launch, binary};

fn pages() -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..");
    let manual = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    manual
        .filter(|path| path.is_file())
        .chain([root.join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Types the client's lines, and expects a frame for each run of `<` lines that starts with a command.
fn replay(client: &mut Client, transcript: &str) {
    let mut received = None;
    for line in transcript.lines() {
        let Some(shown) = line.strip_prefix('<').map(str::trim_start) else {
            client.write_bytes(format!("{}\r\n", line.replace("^@", "\0")));
            continue;
        };
        if matches!(shown, "CONNECTED" | "MESSAGE" | "RECEIPT") {
            received = Some(client.frame());
        }
        let frame = received.as_ref().expect("a reply starts with its command");
        match (shown.strip_suffix("^@"), shown.split_once(':')) {
            (Some(body), _) => assert_eq!(frame.text(), body),
            (None, Some((name, "..."))) => assert!(frame.header(name).is_some(), "no {name} in {frame:?}"),
            (None, Some((name, value))) => assert_eq!(frame.header(name), Some(value), "{name} in {frame:?}"),
            (None, None) => assert!(shown.is_empty() || shown == frame.command, "{frame:?} is no {shown}"),
        }
    }
}

#[test]
fn each_page_is_one_conversation_with_a_new_broker() {
    let transcripts = pages().into_iter().map(|(path, page)| (path, examples(&page, "stomp").concat()));
    let transcripts: Vec<_> = transcripts.filter(|(_, transcript)| !transcript.is_empty()).collect();
    assert!(transcripts.len() >= 4);
    for (path, transcript) in transcripts {
        println!("{}", path.display());
        let broker = Broker::start();
        replay(
            &mut if transcript.starts_with("CONNECT") { broker.open() } else { broker.connect() },
            &transcript,
        );
    }
}

#[test]
fn each_config_example_starts_a_broker() {
    let pages = pages();
    let configs: Vec<_> = pages.iter().flat_map(|(_, page)| examples(page, "toml")).collect();
    assert!(!configs.is_empty());
    for config in configs {
        if config.contains("[tls]") {
            // All of it is read, and only the files are missing. Its page's shell session makes them.
            let log = Launch::on_free_port().config(config).failure();
            assert!(log.contains(".pem: No such file"), "{config}\n{log}");
        } else if ["[store]", "[[link]]", "[[bridge]]"].iter().any(|table| config.contains(table)) {
            // Its host is not ours to call.
            let launch = Launch::bare().args(&["check-config"]).config(config);
            assert!(launch.spawn().await_exit().success(), "{config}");
        } else {
            assert!(Broker::with_config(config).terminate().success(), "{config}");
        }
    }
}

/// `...` stands for any text, and all white space is alike.
fn looks_like(shown: &str, output: &str) -> bool {
    let [shown, output] = [shown, output].map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let Some((start, others)) = shown.split_once("...") else { return shown == output };
    let (middle, end) = others.rsplit_once("...").unwrap_or(("", others));
    let rest = output.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    rest.and_then(|rest| middle.split("...").try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// The shell's directory has the page's config examples as `stompede.toml`. The broker does not use them.
#[test]
#[ignore = "needs curl and openssl"]
fn each_page_is_one_shell_session_with_a_new_broker() {
    let sessions = pages().into_iter().map(|(path, page)| (examples(&page, "console").concat(), path, page));
    let sessions: Vec<_> = sessions.filter(|(session, ..)| !session.is_empty()).collect();
    assert!(sessions.len() >= 4);
    for (session, path, page) in sessions {
        let (broker, directory) = (Broker::start(), tempfile::tempdir().unwrap());
        let url = format!("http://{}", broker.address_of("HTTP"));
        // Keys outside a table have to come first.
        let mut configs = examples(&page, "toml");
        configs.sort_by_key(|config| config.starts_with('['));
        fs::write(directory.path().join("stompede.toml"), configs.concat()).unwrap();

        let session = format!("\n{}\n", session.replace("http://127.0.0.1:8161", &url));
        let steps: Vec<_> =
            session.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, ""))).collect();
        let commands: Vec<_> = steps.iter().map(|(command, _)| *command).collect();
        let script = format!("stompede() {{ \"$BINARY\" \"$@\"; }}\n{}", commands.join("\nprintf '\\0'\n"));
        let result = Command::new("sh")
            .args(["-ec", &script])
            .current_dir(&directory)
            .env_clear()
            .envs([("PATH", env::var("PATH").unwrap()), ("STOMPEDE_URL", url)])
            .env("BINARY", binary())
            .stdin(Stdio::null())
            .output()
            .unwrap();

        for ((command, shown), output) in
            steps.iter().zip(String::from_utf8_lossy(&result.stdout).split('\0'))
        {
            assert!(looks_like(shown, output), "{}: {command}\n{output}\n{result:?}", path.display());
        }
        assert!(result.status.success(), "{}: {result:?}", path.display());
    }
}

#[test]
fn each_link_leads_to_a_file_and_heading() {
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap().to_lowercase();
                text.lines().any(|line| line.trim_start_matches(['#', ' ']).replace(' ', "-") == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{link} in {}", path.display());
        }
    }
}
