//! What a kube-aws file means without saying it: its shorthands, and the defaults that are not berth's.

use super::{Converter, Verdict, values::is_off};
use crate::{
    diagnostic::Severity,
    packages::{self, Version},
    read::tree::{Kind, Node, Path},
};

/// The top-level keys for workers, and where each goes in a pool.
const WORKER_KEYS: [(&str, &str); 6] = [
    ("workerCount", "count"),
    ("workerInstanceType", "instanceType"),
    ("workerCreateTimeout", "createTimeout"),
    ("workerRootVolumeSize", "rootVolume.size"),
    ("workerRootVolumeType", "rootVolume.type"),
    ("workerRootVolumeIOPS", "rootVolume.iops"),
];

pub fn write_out(source: &Node, native: &mut Node, converter: &mut Converter<'_>) {
    let mut implied = Implied { source, converter };
    implied.subnets(native);
    implied.shorthand_endpoint(native);
    implied.endpoints(native);
    implied.worker_keys(native);
    implied.roles(native);
    implied.cluster(native);
    drop_empty_values(native);
}

struct Implied<'a, 'c> {
    source: &'a Node,
    converter: &'a mut Converter<'c>,
}

impl<'a> Implied<'a, '_> {
    fn subnets(&mut self, native: &mut Node) {
        if native.get("subnets").is_none_or(|subnets| subnets.items().is_empty()) {
            let place = self.source.child("availabilityZone").unwrap_or(self.source).place;
            let mut subnet = Node::empty_map(place);
            subnet.put("instanceCIDR", Node::plain(place, "10.0.0.0/24"));
            for key in ["availabilityZone", "instanceCIDR"] {
                if let Some(node) = self.translate(key, &format!("subnets.Subnet0.{key}")) {
                    subnet.put(key, node.clone());
                }
            }
            native.put("subnets", Node::list(place, vec![subnet]));
        } else {
            self.report_given(&["availabilityZone", "instanceCIDR"], || {
                Verdict::Invalid("cannot be given with subnets")
            });
        }

        let table = self.translate("routeTableId", "routeTable.id of each new subnet").filter(|id| !is_off(id));
        let all_private = table.is_some() && self.source.child("mapPublicIPs").is_some_and(is_off);
        self.report_given(&["mapPublicIPs"], || match all_private {
            true => Verdict::Translated("makes every subnet private".into()),
            false => Verdict::Obsolete("each subnet's `private` decides this"),
        });
        for (index, subnet) in items(native, "subnets").iter_mut().enumerate() {
            fill(subnet, "name", format!("Subnet{index}"));
            if let Some(table) = table.filter(|_| subnet.child("id").is_none_or(is_off)) {
                fill_with(subnet, "routeTable.id", table.clone());
            }
            if all_private {
                subnet.put("private", Node::plain(subnet.place, true));
            }
        }
    }

    fn shorthand_endpoint(&mut self, native: &mut Node) {
        let keys = ["hostedZoneId", "recordSetTTL", "createRecordSet", "controller.loadBalancer"];
        let has_list = native.get("apiEndpoints").is_some_and(|list| !list.items().is_empty());
        let Some(name) = self.source.child("externalDNSName").filter(|name| !is_off(name) && !has_list) else {
            self.report_given(&["externalDNSName"], || Verdict::Invalid("needs a value, and excludes apiEndpoints"));
            return self.report_given(&keys, || Verdict::Obsolete("kube-aws used it only with externalDNSName"));
        };
        self.report_given(&["externalDNSName"], || Verdict::Translated("is now apiEndpoints.Default.dnsName".into()));
        self.report_given(&keys, || Verdict::Translated("goes into apiEndpoints.Default.loadBalancer".into()));
        self.classic(&Path::of("externalDNSName"));

        let mut endpoint = Node::empty_map(name.place);
        fill(&mut endpoint, "name", "Default");
        endpoint.put("dnsName", name.clone());
        let balancer = endpoint.slot("loadBalancer", name.place);
        *balancer = self.source.get("controller.loadBalancer").cloned().unwrap_or(Node::empty_map(name.place));
        if !self.source.child("createRecordSet").is_some_and(is_off) {
            for (from, to) in [("hostedZoneId", "hostedZone.id"), ("recordSetTTL", "recordSetTTL")] {
                self.source.child(from).into_iter().for_each(|node| balancer.put(to, node.clone()));
            }
        }
        native.put("apiEndpoints", Node::list(name.place, vec![endpoint]));
    }

    fn endpoints(&mut self, native: &mut Node) {
        for (index, endpoint) in items(native, "apiEndpoints").iter_mut().enumerate() {
            if let Some(zone) = endpoint.get_mut("loadBalancer.hostedZone.id")
                && let Some(id) = zone.text().and_then(|id| id.strip_prefix("/hostedzone/"))
            {
                *zone = Node::plain(zone.place, id);
            }
            if let Some(given) = self.source.get(&format!("apiEndpoints.{index}")) {
                self.load_balancer(given, endpoint, &Path::of("apiEndpoints").at(index).at("loadBalancer"));
            }
        }
    }

    fn load_balancer(&mut self, source: &Node, endpoint: &mut Node, path: &Path) {
        let given = |key: &str| source.get("loadBalancer").and_then(|balancer| balancer.child(key));
        let asks =
            ["subnets", "private", "hostedZone", "securityGroupIds", "recordSetManaged", "createRecordSet", "id"];
        if given("managed").map_or(asks.iter().all(|key| given(key).is_none()), is_off) {
            return self.converter.report(path, Verdict::Unsupported("an endpoint with no load balancer of its own"));
        }
        if given("type").and_then(Node::text) != Some("network") {
            self.classic(path);
        }
        let balancer = endpoint.slot("loadBalancer", source.place);
        for key in ["managed", "recordSetManaged", "createRecordSet"] {
            let Some(flag) = given(key) else { continue };
            let how = if key == "managed" { "is always so" } else { "is said by the presence of hostedZone" };
            self.converter.report(&path.at(key), Verdict::Translated(how.into()));
            if is_off(flag) {
                balancer.remove("hostedZone");
            }
        }
        if let Some(sources) = balancer.get_mut("apiAccessAllowedSourceCIDRs").filter(|sources| sources.is_null()) {
            sources.kind = Kind::List(Vec::new());
        }
    }

    fn classic(&mut self, path: &Path) {
        self.converter.report(path, Verdict::Replaced("a network load balancer takes the place of the classic one"));
    }

    /// These made the one pool of the oldest files. Up to v0.9.5 they were defaults for listed pools.
    fn worker_keys(&mut self, native: &mut Node) {
        let given: Vec<_> =
            WORKER_KEYS.iter().filter_map(|(from, to)| Some((*from, *to, self.source.child(from)?))).collect();
        let first = given.first().map(|(.., node)| *node).or(self.source.child("controllerIP"));
        let Some(first) = first else { return };
        let is_implied = items(native, "worker.nodePools").is_empty();
        if is_implied {
            let mut pool = Node::empty_map(first.place);
            fill(&mut pool, "name", "workers");
            native.put("worker.nodePools", Node::list(first.place, vec![pool]));
        }
        // The file has no version of its own, but v0.9.6 was the first to run Kubernetes 1.6.
        let version = native.get("kubernetesVersion").and_then(Node::text).and_then(Version::parse);
        let are_defaults = is_implied || version.is_some_and(|version| version < Version(1, 6, 0));
        for (from, to, node) in given {
            let applies = if to == "count" { is_implied } else { are_defaults || to == "rootVolume.iops" };
            let verdict = if applies {
                items(native, "worker.nodePools").iter_mut().for_each(|pool| fill_with(pool, to, node.clone()));
                Verdict::Translated(format!("is now {to} of each pool"))
            } else {
                Verdict::Replaced("kube-aws did not apply it to listed pools, and berth does not: set it in each pool")
            };
            self.converter.report(&Path::of(from), verdict);
        }
    }

    fn roles(&mut self, native: &mut Node) {
        let subnets = native.get("subnets").map(|subnets| subnets.items().to_vec()).unwrap_or_default();
        for role in ["controller", "etcd"] {
            if native.child(role).is_some_and(Node::is_null) {
                self.wiped(&Path::of(role));
            }
            self.machine(native.slot(role, self.source.place), &subnets, false, &Path::of(role));
        }
        size(native.slot("controller", self.source.place));

        let timeout = native.get("controller.createTimeout").cloned();
        let etcd = native.slot("etcd", self.source.place);
        timeout.into_iter().for_each(|timeout| etcd.put("createTimeout", timeout));
        for (key, value) in [("count", "1"), ("memberIdentityProvider", "eip"), ("dataVolume.type", "gp2")] {
            self.default(etcd, key, value, &Path::of("etcd"));
        }

        for (index, pool) in items(native, "worker.nodePools").iter_mut().enumerate() {
            let path = Path::of("worker.nodePools").at(index);
            let private = self.source.get(&format!("worker.nodePools.{index}.private"));
            if private.is_some() {
                self.converter.report(&path.at("private"), Verdict::Translated("chooses the default subnets".into()));
            }
            self.machine(pool, &subnets, private.is_some_and(|flag| !is_off(flag)), &path);
            size(pool);
        }
    }

    fn machine(&mut self, machine: &mut Node, subnets: &[Node], private: bool, path: &Path) {
        self.default(machine, "instanceType", "t2.medium", path);
        self.default(machine, "rootVolume.type", "gp2", path);
        for mount in items(machine, "volumeMounts") {
            fill(mount, "filesystem", "xfs");
        }
        if !items(machine, "subnets").is_empty() {
            return;
        }
        let place = machine.place;
        let name =
            |subnet: &Node| Some(Node { place, kind: Kind::Map(vec![("name".into(), subnet.child("name")?.clone())]) });
        let is_wanted = |subnet: &&Node| subnet.child("private").is_none_or(is_off) != private;
        let names: Vec<_> = subnets.iter().filter(is_wanted).filter_map(name).collect();
        if names.is_empty() {
            let message =
                format!("defaults to the {} subnets, and there is none", if private { "private" } else { "public" });
            self.converter.findings.error(&path.at("subnets"), "missing-key", message, "list the subnets by name");
        }
        machine.put("subnets", Node::list(place, names));
    }

    fn cluster(&mut self, native: &mut Node) {
        self.default(native, "clusterName", "kubernetes", &Path::default());
        let ssh = "sshAccessAllowedSourceCIDRs";
        if native.child(ssh).is_none() {
            native.put(ssh, Node::list(native.place, vec![Node::plain(native.place, "0.0.0.0/0")]));
            self.state(Severity::Warning, ssh, "port 22 is open to all, as in kube-aws".into(), &format!("{ssh}=[]"));
        }
        let defaults = [
            ("clusterName", "kubernetes".to_owned(), "NAME"),
            ("kubernetesVersion", packages::KUBERNETES.to_string(), "VERSION"),
            ("etcd.version", packages::ETCD.to_string(), "VERSION"),
            ("amiId", "Ubuntu 24.04".to_owned(), "ID"),
            ("s3URI", "a new bucket".to_owned(), "s3://BUCKET"),
        ];
        for (key, value, form) in defaults {
            if self.source.get(key).is_none_or(is_off) {
                self.state(
                    Severity::Note,
                    key,
                    format!("is not given, and the default is {value}"),
                    &format!("{key}={form}"),
                );
            }
        }
        let message = "this is a kube-aws file. kube-aws installed a pod network, DNS, a dashboard and the AWS cloud \
                       provider, and berth installs none of them";
        let remedy = "apply a pod network and DNS once the cluster is up: until then no node is Ready";
        self.converter.findings.add(Severity::Warning, &Path::default(), "differs", message, remedy);
    }

    fn state(&mut self, severity: Severity, key: &str, message: String, setting: &str) {
        let remedy = format!("to choose otherwise, --set {setting}");
        self.converter.findings.add(severity, &Path::of(key), "default", message, remedy);
    }

    /// In kube-aws a key with no value is not an absent key: it wipes the default.
    fn default(&mut self, map: &mut Node, key: &str, value: &str, path: &Path) {
        let outer = key.split('.').next().unwrap_or(key);
        if [outer, key].iter().any(|key| map.get(key).is_some_and(Node::is_null)) {
            self.wiped(&key.split('.').fold(path.clone(), |path, step| path.at(step)));
        }
        fill(map, key, value);
    }

    fn wiped(&mut self, path: &Path) {
        self.converter.report(path, Verdict::Invalid("has no value, which in kube-aws wipes a default that it needs"));
    }

    fn translate(&mut self, key: &str, to: &str) -> Option<&'a Node> {
        self.report_given(&[key], || Verdict::Translated(format!("is now {to}")));
        self.source.get(key)
    }

    fn report_given(&mut self, keys: &[&str], verdict: impl Fn() -> Verdict) {
        for key in keys.iter().filter(|key| self.source.get(key).is_some()) {
            self.converter.report(&Path::of(key), verdict());
        }
    }
}

/// kube-aws takes each missing bound from `count`, and keeps all but one of the maximum up in a roll.
fn size(group: &mut Node) {
    let number = |group: &Node, key| group.get(key).and_then(Node::text).and_then(|text| text.parse::<u32>().ok());
    if let Some(count) = group.get_mut("count").filter(|count| count.is_null()) {
        *count = Node::plain(count.place, 0);
    }
    let count = number(group, "count").unwrap_or(1);
    let (min, max) = (number(group, "autoScalingGroup.minSize"), number(group, "autoScalingGroup.maxSize"));
    if min.or(max).is_none() {
        return;
    }
    fill(group, "autoScalingGroup.minSize", count);
    fill(group, "autoScalingGroup.maxSize", count);
    fill(group, "autoScalingGroup.rollingUpdateMinInstancesInService", max.unwrap_or(count).saturating_sub(1));
    if number(group, "count") == Some(1) {
        group.remove("count");
    }
}

/// Go cannot tell `""` or an `iops` of 0 from an absent key, so kube-aws files use them for one.
fn drop_empty_values(node: &mut Node) {
    node.items_mut().iter_mut().for_each(drop_empty_values);
    let Kind::Map(entries) = &mut node.kind else { return };
    let is_file = entries.iter().any(|(key, _)| key == "path");
    for (key, value) in entries {
        match (key.as_str(), value.text()) {
            ("nodeLabels" | "stackTags" | "config" | "flags", _) => {}
            ("content", _) if is_file => {}
            ("iops", Some("0")) | (_, Some("")) => value.kind = Kind::Null,
            _ => drop_empty_values(value),
        }
    }
}

fn items<'n>(map: &'n mut Node, key: &str) -> &'n mut [Node] {
    map.get_mut(key).map(Node::items_mut).unwrap_or_default()
}

fn fill(map: &mut Node, key: &str, value: impl ToString) {
    fill_with(map, key, Node::plain(map.place, value));
}

fn fill_with(map: &mut Node, key: &str, value: Node) {
    if map.get(key).is_none_or(Node::is_null) {
        map.put(key, value);
    }
}
