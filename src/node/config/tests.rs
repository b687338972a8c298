use std::time::Duration;

use super::*;

const EXAMPLE: &str = include_str!("../../../deploy/fimbria.toml");

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("/etc/fimbria")).map_err(|problem| problem.to_string())
}

/// The example with each optional line switched on.
fn whole_example() -> String {
    let lines = EXAMPLE.lines().map(|line| match line.strip_prefix('#') {
        Some(rest) if !rest.is_empty() && !rest.starts_with(' ') => rest,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn the_example_shows_the_true_defaults() {
    let (plain, whole) = (parse(EXAMPLE).unwrap(), parse(&whole_example()).unwrap());
    let settings = |it: &Config| {
        let timers = [it.dicom.settle, it.dicom.quiet, it.dicom.deadline, it.dicom.timeout];
        format!("{:?}", (timers, &it.analysis, &it.delivery, &it.storage, it.log))
    };
    assert_eq!(settings(&plain), settings(&whole));
    assert_eq!(plain.destinations[0].results, whole.destinations[0].results);
    assert_eq!(plain.dicom.deadline, Duration::from_secs(3600));
    assert_eq!(plain.data_dir, Path::new("/etc/fimbria/data"));
    assert!(whole.answers_to("FIMBRIA_TUBES") && !plain.answers_to("FIMBRIA_TUBES"));
    assert!(whole.stow.is_some() && whole.syslog.is_some() && whole.destinations.len() == 2);
}

#[test]
fn the_file_may_be_saved_by_windows() {
    let saved = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(parse(&saved).unwrap().dicom.ae_title.as_str(), "FIMBRIA");
}

#[test]
fn a_mistake_is_named() {
    for (right, wrong, message) in [
        ("#settle_s = 2", "setle_s = 2", "unknown field `setle_s`"),
        ("#settle_s = 2", "settle_s = -1", "-1 is not a time"),
        ("#settle_s = 2", "settle_s = nan", "NaN is not a time"),
        ("#timeout_s = 60", "timeout_s = 0", "0.001 s or more"),
        ("#max_pdu_bytes = 1048576", "max_pdu_bytes = 16", "4096 or more"),
        ("\"FIMBRIA\"", "\"A_TITLE_OF_17_CHR\"", "is not an AE title"),
        ("\"127.0.0.1:11112\"\n", "\"11112\"\n", "like \"0.0.0.0:11112\""),
        ("\"127.0.0.1\"", "\"127.0.0.1:104\"", "A source has no port"),
        ("\"127.0.0.1\"", "\"010.0.0.1\"", "is not an IP address"),
        ("\"127.0.0.1\"", "\"10.0.0.0/33\"", "is not an IP address"),
        ("\"127.0.0.1\"", "\"*\"", "is not an IP address"),
        ("\"127.0.0.1:4242\"", "\"127.0.0.1\"", "is not a host and a port"),
        ("#[stow]", "[web]\nlisten = '0.0.0.0:80'", "in clear text: add tls or proxy"),
        ("#[stow]", "[web]\nlisten = '[::1]:80'\nhost_names = ['https://a']", "no scheme or port"),
        (
            "#[stow]",
            "[web]\nlisten = '[::]:80'\nproxy = { address = '10.1.2.0/24', header = 'User' }",
            "could log in as anyone",
        ),
        ("#commitment = false", "url = 'http://a/'", "or url alone"),
        ("#commitment = false", "results = ['points', 'no_points', 'report']", "has both"),
        ("#commitment = false", "results = ['annotations']", "needs \"report\" or \"summary\""),
        ("#commitment = false", "results = []", "needs \"report\" or \"summary\""),
        ("#commitment = false", "results = ['SR']", "expected one of `segmentation`"),
        ("[\"pacs\"]", "[\"PACS\"]", "no destination is named \"PACS\"; the names are [\"pacs\"]"),
        ("send_to = [\"pacs\"]", "", "missing field `send_to`"),
        ("#source = \"PACS\"", "source = 'LAB'", "route 1: no source is named \"LAB\""),
        ("#stain = \"H&E\"", "stain = []", "nothing would match"),
        ("#stain = \"H&E\"", "stain = ''", "a stain or organ is empty"),
        ("#[syslog]", "[syslog]\naddress = 'audit:514'", "[syslog] needs either"),
        ("#[stow]", "[stow]\nlisten = '127.0.0.1:1'", "nobody could send by STOW-RS"),
        ("#[log]", "[[destination]]\nname = 'pacs'\nurl = 'http://a/'", "two destinations"),
        ("#[log]", "[[destination]]\nname = 'w'\nurl = 'https://a/'", "https needs tls"),
        ("#[log]", "[[destination]]\nname = 'w'\nurl = 'http://u:p@a/'", "use token_file"),
    ] {
        let problem = parse(&EXAMPLE.replacen(right, wrong, 1)).unwrap_err();
        assert!(problem.contains(message), "{wrong}: {problem}");
    }
}

#[test]
fn a_network_holds_just_the_addresses_with_its_prefix() {
    for (network, address, holds) in [
        ("10.1.2.3", "10.1.2.3", true),
        ("10.1.2.3", "10.1.2.2", false),
        ("10.1.2.0/23", "10.1.3.255", true),
        ("10.1.2.0/23", "10.1.4.0", false),
        ("0.0.0.0", "10.1.2.3", false),
        ("0.0.0.0/0", "10.1.2.3", true),
        ("0.0.0.0/0", "::1", false),
        ("::ffff:10.1.2.3", "10.1.2.3", true),
        ("fd00::/8", "fd12::1", true),
        ("fd00::/8", "fe00::1", false),
        ("::/0", "fe00::1", true),
    ] {
        let Ok(Hosts::Network(parsed)) = Hosts::try_from(network.to_owned()) else { panic!() };
        assert_eq!(parsed.contains(address.parse().unwrap()), holds, "{address} in {network}");
    }
}

const WORKER: &str = include_str!("../../../deploy/worker.toml");

fn parse_worker(text: &str) -> Result<WorkerConfig, String> {
    WorkerConfig::parse(text, Path::new("/etc/fimbria")).map_err(|problem| problem.to_string())
}

#[test]
fn the_examples_show_a_clusters_true_defaults() {
    let (plain, whole) = (parse_worker(WORKER).unwrap(), parse(&whole_example()).unwrap());
    let settings = |it: &Cluster| (it.pool.clone(), it.lease, it.store.timeout);
    assert_eq!(settings(&plain.cluster), settings(&whole.cluster.unwrap()));
    assert_eq!(plain.scratch_dir, Path::new("/etc/fimbria/scratch"));
    assert!(parse(EXAMPLE).unwrap().cluster.is_none());
}

#[test]
fn a_mistake_in_a_cluster_is_named_and_no_secret_is_quoted() {
    let (url, folder) = ("url = \"nats://127.0.0.1:4222\"", "folder = \"/mnt/fimbria\"");
    let next_line = format!("line {}: ", WORKER.lines().position(|it| it == url).unwrap() + 2);
    for (right, wrong, message) in [
        (url, "url = 'nats://10.1.2.3:4222'", "10.1.2.3 would be reached in clear text"),
        (url, "url = ['nats://[::1]', 'nats://b']", "b would be reached in clear text"),
        (url, "url = 'tls://a:4222'", "tls:// needs tls"),
        (url, "url = 'nats://a'\ntls = { trusted = 'a' }", "must start with tls://"),
        (url, "url = '127.0.0.1:4222'", "url must look like"),
        (url, "url = 'nats://localhost:42220000'", "url must look like"),
        (url, "url = []", "name a server"),
        (url, "url = 'nats://me:SECRET@localhost'", "put it in a file"),
        (url, "url = 'nats://localhost'\npassword = 'SECRET'", "`password_file`"),
        (url, "url = 'nats://localhost'\npassword = SECRET", &next_line),
        (url, "url = 'nats://localhost'\ntoken_file = 'a'\npassword_file = 'b'", "only one of"),
        (folder, "url = 'http://s3'\nbucket = 'b'", "s3 would be reached in clear text"),
        (folder, "url = 'http://localhost/b'\nbucket = 'b'", "url must look like"),
        (folder, "url = 'http://localhost'", "give url and bucket"),
        (folder, "folder = 'a'\nbucket = 'b'", "or folder alone"),
        (folder, "folder = 'a'\nsecret_access_key = 'SECRET'", "`secret_access_key_file`"),
        ("#[log]", "[cluster]\npool = 'a.b'", "pool can't hold a dot"),
        ("#[log]", "[cluster]\npool = 'a >'", "is not a name"),
        ("#[log]", "[cluster]\nlease_s = 0.1", "lease_s must be 1 or more"),
        ("[\"demo\"]", "[]", "models is empty"),
    ] {
        let problem = parse_worker(&WORKER.replacen(right, wrong, 1)).unwrap_err();
        assert!(problem.contains(message) && !problem.contains("SECRET"), "{wrong}: {problem}");
    }
    parse_worker(&WORKER.replace(url, "url = 'nats://nats:4222'\nclear_text = true")).unwrap();
}
