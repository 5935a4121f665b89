//! `ntp`: configures the time client that the image has, or installs one.

use serde_json::json;

use crate::{
    facts::{Distro, Facts},
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{Machine, decide_checked, provide},
    template,
};

pub const MODULE: Module = Module::new("ntp", Stage::Config, Frequency::Instance, &["ntp"], plan);

/// In order of preference.
const CLIENTS: [&str; 4] = ["chrony", "systemd-timesyncd", "ntp", "ntpdate"];

#[derive(Clone)]
struct Client {
    name: &'static str,
    program: String,
    path: String,
    packages: Vec<String>,
    service: String,
    template: Option<String>,
}

struct Hosts {
    pools: Vec<String>,
    servers: Vec<String>,
    peers: Vec<String>,
    allow: Vec<String>,
}

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let ntp = config.get("ntp").map()?;
    if !ntp.is_present() || !ntp.get("enabled").flag(true) {
        ntp.settle();
        return Ok(Vec::new());
    }
    let list = |key| {
        let (field, hosts) = (ntp.get(key), ntp.get(key).texts()?);
        if hosts.iter().any(|host| host.contains('\n')) {
            Err(field.error("must have one host in each item"))
        } else {
            Ok(hosts)
        }
    };
    let mut hosts =
        Hosts { pools: list("pools")?, servers: list("servers")?, peers: list("peers")?, allow: list("allow")? };
    if hosts.pools.is_empty() && hosts.servers.is_empty() {
        hosts.pools = (0..4).map(|index| format!("{index}.{}.pool.ntp.org", facts.distro.name)).collect();
    }

    let (asked, image_choice) = (ntp.get("ntp_client"), config.get("system_info").get("ntp_client").text_or("auto")?);
    let name = Some(asked.text_or("auto")?).filter(|name| *name != "auto").unwrap_or(image_choice);
    let overrides = ntp.get("config").map()?;
    let mut standard: Vec<_> = CLIENTS.into_iter().filter(|client| name == "auto" || name == *client).collect();
    if standard.is_empty() {
        if !["check_exe", "confpath", "service_name", "template"].iter().all(|key| overrides.get(key).value().is_some())
        {
            return Err(
                asked.error(format!("must be auto, {}, or described in full by `ntp.config`", CLIENTS.join(", ")))
            );
        }
        standard.push("");
    }
    let clients = standard.into_iter().map(|name| {
        let client = Client::standard(name, &facts.distro);
        Ok((client.program.clone(), client.amend(&overrides)?))
    });
    let (clients, distro) = (clients.collect::<Result<Vec<_>>>()?, facts.distro.clone());
    let proviso = if clients.len() > 1 { "for chrony, or likewise for the image's own client" } else { "" };
    let op = decide_checked(&ntp, proviso, move |machine| {
        let (_, client) = clients.iter().find(|(program, _)| machine.has_program(program)).unwrap_or(&clients[0]);
        client.configure(&hosts, &distro, machine)
    });
    Ok(vec![op?])
}

impl Client {
    fn standard(name: &'static str, distro: &Distro) -> Self {
        let (program, path, service) = match (name, distro.is_debian_like()) {
            ("chrony", true) => ("chronyd", "/etc/chrony/chrony.conf", "chrony"),
            ("chrony", false) => ("chronyd", "/etc/chrony.conf", "chronyd"),
            ("systemd-timesyncd", _) => {
                ("/lib/systemd/systemd-timesyncd", "/etc/systemd/timesyncd.conf.d/cloud-init.conf", name)
            }
            ("ntp", true) => ("ntpd", "/etc/ntp.conf", "ntp"),
            ("ntp", false) => ("ntpd", "/etc/ntp.conf", "ntpd"),
            _ => (name, "/etc/ntp.conf", name),
        };
        let packages = (!name.is_empty()).then(|| name.to_owned()).into_iter().collect();
        Self { name, program: program.into(), path: path.into(), packages, service: service.into(), template: None }
    }

    fn amend(self, config: &Field<'_>) -> Result<Self> {
        let text = |key, default: String| Ok(config.get(key).text()?.map_or(default, String::from));
        let packages = config.get("packages");
        Ok(Self {
            name: self.name,
            program: text("check_exe", self.program)?,
            path: text("confpath", self.path)?,
            packages: if packages.is_present() { packages.texts()? } else { self.packages },
            service: text("service_name", self.service)?,
            template: config.get("template").text()?.map(String::from),
        })
    }

    fn configure(&self, hosts: &Hosts, distro: &Distro, machine: &dyn Machine) -> Result<Vec<Op>, String> {
        let Hosts { pools, servers, peers, allow } = hosts;
        let template_name = match self.name {
            "systemd-timesyncd" => "timesyncd.conf".into(),
            "chrony" => format!("chrony.conf.{}", distro.name),
            _ => format!("ntp.conf.{}", distro.name),
        };
        let text = match self.template.clone().or_else(|| template::of_image(machine, &template_name)) {
            Some(text) => {
                template::render(&text, &json!({"pools": pools, "servers": servers, "peers": peers, "allow": allow}))?
            }
            None => {
                format!("# Written by berth, from the `ntp` key of the cloud-config.\n{}", self.settings(hosts, distro))
            }
        };
        let mut ops = Vec::new();
        ops.extend(machine.text(&self.path).map(|old| Op::write(format!("{}.dist", self.path), old, 0o644)));
        ops.push(Op::write(&self.path, text, 0o644));
        ops.extend((!self.packages.is_empty()).then(|| provide(&self.program, &self.packages)));
        ops.push(Op::systemctl(["reload-or-restart", &self.service]));
        Ok(ops)
    }

    fn settings(&self, hosts: &Hosts, distro: &Distro) -> String {
        let each = |verb: &str, hosts: &[String], options: &str| -> String {
            hosts.iter().map(|host| format!("{verb} {host}{options}\n")).collect()
        };
        let sources = each("pool", &hosts.pools, " iburst")
            + &each("server", &hosts.servers, " iburst")
            + &each("peer", &hosts.peers, "");
        let rest = match (self.name, distro.is_debian_like()) {
            ("systemd-timesyncd", _) => {
                return format!("[Time]\nNTP={} \n", [&hosts.servers[..], &hosts.pools].concat().join(" "));
            }
            ("chrony", true) => {
                "keyfile /etc/chrony/chrony.keys\ndriftfile /var/lib/chrony/chrony.drift\nlogdir /var/log/chrony\n\
                 maxupdateskew 100.0\nrtcsync\nmakestep 1 3\n"
            }
            ("chrony", false) => "driftfile /var/lib/chrony/drift\nmakestep 1.0 3\nrtcsync\nlogdir /var/log/chrony\n",
            _ => {
                return sources
                    + "driftfile /var/lib/ntp/ntp.drift\nrestrict default kod notrap nomodify nopeer noquery limited\n\
                       restrict source notrap nomodify noquery\nrestrict 127.0.0.1\nrestrict ::1\n";
            }
        };
        sources + &each("allow", &hosts.allow, "") + rest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{system::fake::Fake, testing::plan};

    #[test]
    fn the_images_client_is_used_and_chrony_installed_if_it_has_none() {
        let yaml = "ntp: {servers: [a], pools: [b]}";
        let planned = Fake(&[("/lib/systemd/systemd-timesyncd", "")]).plan(MODULE, "ubuntu", yaml);
        assert!(planned.file("/etc/systemd/timesyncd.conf.d/cloud-init.conf", None).unwrap().ends_with("NTP=a b \n"));
        assert_eq!(planned.lines()[1..], ["systemctl reload-or-restart systemd-timesyncd"]);

        let planned = Fake(&[]).plan(MODULE, "debian", yaml);
        assert!(planned.file("/etc/chrony/chrony.conf", None).unwrap().contains("pool b iburst\nserver a iburst\n"));
        assert_eq!(planned.lines()[1..], ["install chrony", "systemctl reload-or-restart chrony"]);
    }

    #[test]
    fn an_empty_key_means_the_distributions_pools_and_the_old_file_is_kept() {
        let planned = Fake(&[("chronyd", ""), ("/etc/chrony.conf", "old")]).plan(MODULE, "rocky", "ntp:");
        assert!(planned.file("/etc/chrony.conf", None).unwrap().contains("pool 3.rocky.pool.ntp.org iburst\n"));
        assert_eq!(planned.file("/etc/chrony.conf.dist", None).unwrap(), "old");
        assert_eq!(planned.lines().last().unwrap(), "systemctl reload-or-restart chronyd");
        for yaml in ["{}", "ntp: {enabled: false, servers: [a]}"] {
            let planned = plan(MODULE, "rocky", yaml);
            assert!(planned.ops.is_empty() && planned.notices.is_empty());
        }
    }

    #[test]
    fn another_client_must_be_described_in_full() {
        assert!(plan(MODULE, "debian", "ntp: {ntp_client: mine}").error.is_some());
        let yaml = "ntp: {ntp_client: mine, servers: [a, b], config: {check_exe: m, confpath: /m, service_name: m, \
                    packages: [p], template: \"## template:jinja\\n{{ servers | join('+') }}\"}}";
        let planned = Fake(&[]).plan(MODULE, "debian", yaml);
        assert_eq!(planned.file("/m", None).unwrap(), "a+b");
        assert_eq!(planned.lines()[1..], ["install p", "systemctl reload-or-restart m"]);
    }
}
