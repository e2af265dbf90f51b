use super::*;

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Url, String> {
    let variable =
        |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map(|(_, it)| (*it).into());
    Url::parse(text, None, &variable)
}

/// Each host, as `user:password@host:port/database`.
fn logins(url: &Url) -> String {
    let login = |host: &Config| {
        let password = String::from_utf8_lossy(host.get_password().unwrap_or_default());
        let name = match &host.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let (user, database) = (host.get_user().unwrap(), host.get_dbname().unwrap());
        format!("{user}:{password}@{name}:{}/{database}", host.get_ports()[0])
    };
    url.hosts.iter().map(login).join(" ")
}

#[test]
fn tls_is_as_strict_as_the_url_or_the_variables_say() {
    let full = (SslMode::Require, Verification::IssuerAndName);
    for (query, variables, expected) in [
        ("", &[][..], (SslMode::Prefer, Verification::None)),
        ("?sslmode=disable", &[], (SslMode::Disable, Verification::None)),
        ("?sslmode=require&connect_timeout=3", &[], (SslMode::Require, Verification::None)),
        ("?ssl=true", &[], (SslMode::Require, Verification::None)),
        ("?sslmode=require&sslrootcert=ca.pem", &[], (SslMode::Require, Verification::Issuer)),
        ("?sslrootcert=ca.pem&sslmode=verify-ca", &[], (SslMode::Require, Verification::Issuer)),
        ("?sslmode=verify-full", &[], full),
        ("?sslrootcert=system", &[], full),
        ("", &[("PGSSLMODE", "verify-full")], full),
        ("", &[("PGSSLROOTCERT", "system")], full),
        ("", &[("PGREQUIRESSL", "1")], (SslMode::Require, Verification::None)),
        ("", &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "disable")], (SslMode::Disable, Verification::None)),
        ("?sslmode=require", &[("PGSSLMODE", "disable")], (SslMode::Require, Verification::None)),
        ("?sslmode=verify-ca", &[("PGSSLROOTCERT", "ca.pem")], (SslMode::Require, Verification::Issuer)),
        ("?host=/run/db&sslmode=require", &[], (SslMode::Disable, Verification::None)),
    ] {
        let url = parse(&format!("postgres://u@h/d{query}"), variables).unwrap();
        assert_eq!((url.hosts[0].get_ssl_mode(), url.tls.verification), expected, "{query} {variables:?}");
    }
}

#[test]
fn the_variables_fill_in_what_the_url_leaves_out() {
    let variables =
        [("PGHOST", "x,y"), ("PGPORT", "7"), ("PGUSER", "v"), ("PGPASSWORD", "q"), ("PGDATABASE", "e")];
    for (url, expected) in [
        ("postgresql://", "v:q@x:7/e v:q@y:7/e"),
        ("postgres://h", "v:q@h:7/e"),
        ("postgres://u:p%40%2F@[::1]:1,b/d", "u:p@/@::1:1/d u:p@/@b:5432/d"),
        ("postgres:///d?host=a,b&port=1,2&user=u", "u:q@a:1/d u:q@b:2/d"),
        ("postgres://%2Frun%2Fdb/d", "v:q@/run/db:7/d"),
    ] {
        assert_eq!(logins(&parse(url, &variables).unwrap()), expected);
    }
    assert_eq!(logins(&parse("postgres://u@?hostaddr=127.0.0.1", &[]).unwrap()), "u:@127.0.0.1:5432/u");
}

#[test]
fn the_files_in_the_home_directory_count() {
    let home = tempfile::TempDir::new().unwrap();
    fs::create_dir(home.path().join(".postgresql")).unwrap();
    for (name, text) in [
        (".pgpass", "# a:*:*:*:no\r\na:1:*:*:no\r\na:*:d:u:one\\:\\\\\r\n*:*:*:u:two\r\n"),
        (
            ".pg_service.conf",
            "[other]\nport=9\n\n[broker]\n# Ours\nhost=a,b\nuser=u\ndbname=e\n[last]\nport=9",
        ),
        (".postgresql/root.crt", ""),
    ] {
        fs::write(home.path().join(name), text).unwrap();
    }
    let variables = [("HOME", home.path().to_str().unwrap()), ("PGSERVICE", "broker"), ("PGUSER", "v")];
    let url = parse("postgres:///d?sslmode=require", &variables).unwrap();
    assert_eq!(logins(&url), "u:one:\\@a:5432/d u:two@b:5432/d");
    assert_eq!(url.tls.verification, Verification::Issuer);
    assert!(parse("postgres://?service=none", &variables).err().unwrap().contains("'none' is not in"));
}

#[test]
fn options_that_change_nothing_are_taken_and_demands_that_cannot_be_met_are_refused() {
    let harmless = "client_encoding=utf8&gssencmode=disable&sslcompression=0&target_session_attrs=primary\
                    &keepalives_count=3&load_balance_hosts=random&connect_timeout=0";
    assert_eq!(logins(&parse(&format!("postgres://u@h/d?{harmless}"), &[]).unwrap()), "u:@h:5432/d");
    for (variable, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGGSSENCMODE", "require"),
        ("PGREQUIREPEER", "postgres"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGSSLCERTMODE", "require"),
        ("PGSSLMAXPROTOCOLVERSION", "TLSv1.1"),
        ("PGSSLNEGOTIATION", "direct"),
        ("PGTARGETSESSIONATTRS", "standby"),
        ("PGCONNECT_TIMEOUT", "soon"),
        ("PGPORT", "1,2"),
    ] {
        let problem = parse("postgres://u@h/d", &[(variable, value)]).err().unwrap();
        assert!(problem.contains(variable), "{problem}");
    }
}

#[test]
fn no_part_of_a_password_is_shown() {
    for (text, expected) in [
        (" postgresql://u:secret@a:1,b/d ", "a,b/d"),
        ("postgres://u@h/d?password=secret", "h/d"),
        ("postgres://u:x/secret@h/d", "h/d"),
        ("postgres://u:x@secret@h/d", "%40"),
        ("postgres://u:x?secret=@h/d", "%3F"),
        ("postgres://u:secret%ff@h/d", "%25"),
        ("postgres://u:secret/d?user=u", "port"),
        ("postgres://u:secret@h/d?sslmode=full", "sslmode"),
        ("postgres://u:secret@h/d?colour=red", "colour"),
        ("postgres://h/d?password=x&secret", "lacks a ="),
        ("postgres://h/d&password=secret", "?"),
        ("host=h password=secret", "postgres://"),
    ] {
        let shown = parse(text, &[]).map_or_else(|problem| problem, |url| url.to_string());
        assert!(shown.contains(expected) && !shown.contains("secret"), "{text}: {shown}");
    }
}
