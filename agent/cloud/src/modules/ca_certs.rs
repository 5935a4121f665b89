//! `ca_certs`: which certificate authorities the machine trusts.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::{Op, Program},
};

const KEYS: &[&str] = &["ca_certs", "ca-certs"];
pub const MODULE: Module = Module::new("ca_certs", Stage::Network, Frequency::Instance, KEYS, plan);

const RED_HAT_SOURCES: &str = "/usr/share/pki/ca-trust-source";

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    if KEYS.iter().all(|key| config.get(key).is_present()) {
        config.get("ca-certs").warn("has no effect, because `ca_certs` is given");
    }
    config.get("ca-certs").deprecated("ca_certs");
    let config = config.any(KEYS).map()?;
    config.get("remove-defaults").deprecated("remove_defaults");
    if !config.is_present() {
        return Ok(Vec::new());
    }
    let is_debian = facts.distro.is_debian_like();
    let mut ops = Vec::new();
    match (config.loose("remove_defaults").flag(false), is_debian) {
        (false, _) => {}
        (true, true) => {
            let answer = "ca-certificates ca-certificates/trust_new_crts select no\n";
            ops.push(Op::edit("/etc/ca-certificates.conf", "distrust every authority", |old| old.map(deselect)));
            ops.push(Op::Run(Program::new(["debconf-set-selections"]).input(answer)));
        }
        // The folders stay: update-ca-trust fails without them.
        (true, false) => {
            ops.push(Op::run(["find", RED_HAT_SOURCES, "/etc/pki/ca-trust/source", "!", "-type", "d", "-delete"]));
        }
    }
    let (folder, update) = match is_debian {
        true => ("/usr/local/share/ca-certificates".into(), "update-ca-certificates"),
        false => (format!("{RED_HAT_SOURCES}/anchors"), "update-ca-trust"),
    };
    for (index, certificate) in config.get("trusted").texts()?.into_iter().enumerate() {
        ops.push(Op::write(format!("{folder}/cloud-init-ca-cert-{}.crt", index + 1), certificate, 0o644));
    }
    ops.push(Op::run([update]));
    Ok(ops)
}

fn deselect(list: &str) -> String {
    let is_selected = |line: &str| !line.is_empty() && !line.starts_with(['#', '!']);
    list.lines().map(|line| format!("{}{line}\n", if is_selected(line) { "!" } else { "" })).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    #[test]
    fn on_debian_the_defaults_are_deselected_and_ours_added() {
        let planned = plan(MODULE, "debian", "ca-certs: {remove-defaults: true, trusted: [one, two]}");
        let list = planned.file("/etc/ca-certificates.conf", Some("# c\na.crt\n!b.crt\n"));
        assert_eq!(list.unwrap(), "# c\n!a.crt\n!b.crt\n");
        assert_eq!(planned.file("/usr/local/share/ca-certificates/cloud-init-ca-cert-2.crt", None).unwrap(), "two");
        assert_eq!(planned.lines().last().unwrap(), "run update-ca-certificates");
        assert!(plan(MODULE, "debian", "{}").ops.is_empty());
    }

    #[test]
    fn on_red_hat_they_become_anchors() {
        assert_eq!(
            plan(MODULE, "rocky", "ca_certs: {trusted: one}").lines(),
            [
                "write /usr/share/pki/ca-trust-source/anchors/cloud-init-ca-cert-1.crt (0644, 3 bytes)",
                "run update-ca-trust"
            ]
        );
        assert!(plan(MODULE, "rhel", "ca_certs: {remove_defaults: true}").lines()[0].ends_with("-delete"));
    }
}
