use super::*;
use crate::{
    system::fake::Fake,
    testing::{Planned, plan},
};

const KEY: &str = r#""-----BEGIN PGP PUBLIC KEY BLOCK-----\nVersion: 1\n\na2V5\ncmluZw==\n=AbCd\n-----END PGP PUBLIC KEY BLOCK-----""#;

const IN_USE: &str = "# deb http://old/debian trixie main
deb https://deb.mirror.lan/debian-security trixie-security main
deb [arch=amd64] https://deb.mirror.lan/debian trixie main";

fn settings(planned: &Planned, path: &str) -> Vec<String> {
    let text = planned.file(path, None).unwrap_or_else(|| panic!("{:?} {:?}", planned.error, planned.ops));
    text.lines().filter(|line| line.starts_with("URIs") || line.starts_with("Suites")).map(String::from).collect()
}

#[test]
fn sources_get_their_lines_and_keys_and_then_a_refresh() {
    let yaml = format!(
        "apt: {{sources: {{b.list: {{source: 'deb [signed-by=$KEY_FILE] $MIRROR $RELEASE main', key: {KEY}}}, \
         a: {{source: 'ppa:me/tools', keyid: F00D}}}}}}"
    );
    let planned = Fake(&[("gpg", ""), (SOURCES_LIST, IN_USE)]).plan(MODULE, "debian", &yaml);
    assert_eq!(
        planned.lines(),
        [
            "fetch the key F00D from keyserver.ubuntu.com into /etc/apt/trusted.gpg.d/a.gpg",
            "install software-properties-common",
            "run add-apt-repository --yes --no-update ppa:me/tools",
            "write /etc/apt/cloud-init.gpg.d/b.gpg (0644, 7 bytes)",
            "append to /etc/apt/sources.list.d/b.list (0644, 90 bytes)",
            "refresh the package lists",
        ]
    );
    assert_eq!(planned.file("/etc/apt/cloud-init.gpg.d/b.gpg", None).unwrap(), "keyring");
    assert_eq!(
        planned.file("/etc/apt/sources.list.d/b.list", None).unwrap(),
        "deb [signed-by=/etc/apt/cloud-init.gpg.d/b.gpg] https://deb.mirror.lan/debian trixie main\n"
    );
}

#[test]
fn the_images_sources_stay_unless_they_are_asked_about() {
    let mirror = "apt: {primary: [{arches: [default], uri: 'http://m/'}]}";
    for (distro, yaml) in [("ubuntu", "{}"), ("debian", "{}"), ("debian", mirror)] {
        assert!(Fake(&[]).plan(MODULE, distro, yaml).ops.is_empty(), "{distro} {yaml}");
    }
    assert_eq!(
        settings(&plan(MODULE, "ubuntu", mirror), "/etc/apt/sources.list.d/ubuntu.sources"),
        ["URIs: http://m/", "Suites: noble noble-updates noble-backports", "URIs: http://m/", "Suites: noble-security"]
    );
    let elsewhere = plan(MODULE, "rocky", mirror);
    assert!(elsewhere.ops.is_empty() && elsewhere.notices.is_empty());
}

#[test]
fn a_search_takes_the_first_mirror_that_resolves_and_disabled_suites_are_left_out() {
    let yaml = "apt: {preserve_sources_list: false, disable_suites: [security, $RELEASE-backports], \
                primary: [{arches: [s390x], uri: x}, {arches: [default], search: ['http://a/d', 'http://u@b:81/d']}]}";
    let sources = |hosts| settings(&Fake(hosts).plan(MODULE, "debian", yaml), "/etc/apt/sources.list.d/debian.sources");
    assert_eq!(sources(&[("b", "")]), ["URIs: http://u@b:81/d", "Suites: trixie trixie-updates"]);
    assert_eq!(sources(&[(SOURCES_LIST, IN_USE)])[0], "URIs: https://deb.mirror.lan/debian");
}

#[test]
fn the_old_keys_and_the_one_line_format_still_work() {
    let yaml = "apt_mirror: http://m\napt_preserve_sources_list: false\napt_https_proxy: http://p\n\
                apt_custom_sources_list: \"deb $MIRROR $RELEASE main\\ndeb [a=b c=d] $MIRROR x main\\n\"\n\
                apt: {disable_suites: [x]}\napt_sources: [{source: deb a b c}, {source: deb d e f}]";
    let planned = Fake(&[(CONF_FILE, "")]).plan(MODULE, "debian", yaml);
    let file = |path| planned.file(path, None).unwrap();
    assert_eq!(file(SOURCES_LIST), "deb http://m trixie main\n# disabled: deb [a=b c=d] http://m x main\n");
    assert_eq!(file(PROXY_FILE), "Acquire::https::Proxy \"http://p\";\n");
    assert_eq!(file("/etc/apt/sources.list.d/cloud_config_sources.list"), "deb a b c\ndeb d e f\n");
    assert_eq!(planned.file(CONF_FILE, Some("an earlier instance's")), None);
}

#[test]
fn mirror_lists_and_debconf_answers_are_written() {
    let planned = Fake(&[(SOURCES_LIST, IN_USE)]).plan(
        MODULE,
        "debian",
        "apt: {generate_mirrorlists: true, debconf_selections: {b: two, a: one}}",
    );
    assert!(matches!(&planned.ops[0], Op::Run(program) if program.input.as_deref() == Some(b"one\ntwo\n")));
    let list = planned.file("/etc/apt/mirrors/debian-security.list", None);
    assert_eq!(list.unwrap(), "https://deb.mirror.lan/debian-security\n");
}

#[test]
fn answers_for_an_installed_package_are_reported() {
    let status = "Package: one\nStatus: install ok installed\n\nPackage: two\nStatus: deinstall ok config-files\n";
    let yaml = "apt: {debconf_selections: {a: one one/x string y, b: two two/x string y}}";
    let report = Fake(&[("/var/lib/dpkg/status", status)]).plan(MODULE, "debian", yaml).error.unwrap();
    assert!(report.contains("too late for one;"), "{report}");
}

#[test]
fn faults_show_in_the_plan() {
    for source in ["deb $MIROR x main", "deb [signed-by=$KEY_FILE] a b c"] {
        let error = plan(MODULE, "debian", &format!("apt: {{sources: {{a: {{source: '{source}'}}}}}}")).error.unwrap();
        assert!(error.contains("apt.sources.a"), "{error}");
    }
    assert_eq!(plan(MODULE, "debian", "apt: {sources: {a: {key: junk}}}").notices.len(), 1);
}
