//! Nodes and people sign in by IAM, each as itself and as nobody else.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    checks,
    cluster::Cluster,
    lab,
    process::{Run, eventually, refused, show, step, text},
    repository,
};

const SSO_ROLE: &str = "AWSReservedSSO_Ops_1f";
const WHO_AM_I: [&str; 4] = ["auth", "whoami", "-o", "json"];
const CLIENT: (&str, &str) = ("kubernetes.io/kube-apiserver-client-kubelet", "client auth");
const SERVING: (&str, &str) = ("kubernetes.io/kubelet-serving", "server auth");

pub fn run() -> Result<Outcome> {
    let file = repository("tests/scenarios/fixtures/identity.yaml");
    let cluster = Cluster::baked("identity", &file, lab::Options::default())?;
    cluster.lab.run(&["seed", "role", SSO_ROLE, "--path", "/aws-reserved/sso.amazonaws.com/"])?;
    for principal in [["role", "stranger"], ["user", "ann"], ["user", "bob"]] {
        cluster.lab.run(&["seed", principal[0], principal[1]])?;
    }
    cluster.create()?;
    let for_people = cluster.berth(&["kubeconfig", "--json"]).json()?;
    ensure!(!for_people.to_string().contains("client-key"), "the kubeconfig holds a key");
    fs::write(cluster.lab.folder.join("people"), for_people.to_string())?;
    fs::write(cluster.kubeconfig(), cluster.berth(&["kubeconfig", "--admin"]).text()?)?;
    let id = text(&for_people["users"][0]["user"]["exec"]["args"][1]).replace("--cluster=", "");

    let workers = cluster.lab.instances("pool-main")?;
    let [one, other] = &workers[..] else { bail!("the workers are {workers:?}") };
    nodes_joined_with_no_secret(&cluster, one)?;
    a_node_is_only_itself(&cluster, &id, one, other)?;
    people_get_their_groups(&cluster)?;
    all_others_are_refused(&cluster, &id, one)?;
    a_reboot_needs_no_aws(&cluster, other)?;
    cluster.lab.clear_faults()?;
    checks::a_new_worker_calls_little(&cluster, "pool-main")?;
    Ok(Outcome::Passed)
}

fn nodes_joined_with_no_secret(cluster: &Cluster, worker: &str) -> Result<()> {
    checks::nodes_are_ready(cluster)?;
    let calls = cluster.lab.calls_by(worker)?;
    ensure!(calls.iter().all(|call| call["service"] != "kms" && call["service"] != "ec2"), "{calls:#?}");
    let secrets = cluster.kubectl(&["get", "secrets", "-n", "kube-system", "-o", "name"]).text()?;
    ensure!(!secrets.contains("bootstrap-token"), "{secrets}");

    step("the API server verifies each kubelet");
    let controller = cluster.lab.instance("controllers")?;
    cluster.lab.shell(&controller, "systemctl cat kube-apiserver | grep -e --kubelet-certificate-authority=")?;
    cluster.kubectl(&["get", "--raw", &format!("/api/v1/nodes/{controller}/proxy/healthz")]).text()?;
    show(&cluster.kubectl(&["get", "csr"]).text()?);
    checks::a_pod_runs(cluster, "hello", worker)
}

fn a_node_is_only_itself(cluster: &Cluster, id: &str, node: &str, other: &str) -> Result<()> {
    step("one node asks for another's name and address");
    let token = token_of(cluster, node, id)?;
    let name = &as_holder(cluster, &token, &WHO_AM_I).json()?["status"]["userInfo"]["username"];
    ensure!(*name == format!("system:node:{node}"), "it is {name}");
    as_holder(cluster, &token, &["annotate", "node", node, "note=mine"]).text()?;
    refused(as_holder(cluster, &token, &["annotate", "node", other, "note=mine"]).text(), "Forbidden")?;

    let address = |node| {
        let internal = r#"jsonpath={.status.addresses[?(@.type=="InternalIP")].address}"#;
        cluster.kubectl(&["get", "node", node, "-o", internal]).text()
    };
    let file = cluster.lab.folder.join("request.json");
    let ask = |name, kind, subject, hosts: &[String]| -> Result<Command> {
        fs::write(&file, certificate_request(name, kind, subject, hosts)?.to_string())?;
        let mut create = as_holder(cluster, &token, &["create", "--validate=false", "-f"]);
        create.arg(&file);
        Ok(create)
    };
    refused(ask("other-client", CLIENT, other, &[])?.text(), "Forbidden")?;
    refused(ask("other-subject", SERVING, other, &[address(node)?])?.text(), "Forbidden")?;
    let requests = [
        ("other-address", SERVING, vec![address(node)?, address(other)?], "Denied"),
        ("other-name", SERVING, vec![other.to_owned()], "Denied"),
        ("own-client", CLIENT, vec![], "Approved"),
        ("own?serving", SERVING, vec![node.to_owned(), address(node)?], "Approved"),
    ];
    for (name, kind, hosts, _) in &requests {
        ask(name, *kind, node, hosts)?.text()?;
    }
    eventually("each request has its answer", || {
        requests.iter().try_for_each(|(name, .., verdict)| {
            let status = &cluster.kubectl(&["get", "csr", name, "-o", "json"]).json()?["status"];
            let is_signed = status["certificate"].is_string();
            ensure!(text(&status["conditions"][0]["type"]) == *verdict, "{name}: {status}");
            ensure!(is_signed == (*verdict == "Approved"), "{name}: {status}");
            Ok(())
        })
    })?;
    show(&cluster.kubectl(&["get", "csr"]).args(requests.map(|(name, ..)| name)).text()?);
    Ok(())
}

fn people_get_their_groups(cluster: &Cluster) -> Result<()> {
    step("listed people sign in");
    let operator = format!("role/{SSO_ROLE}/carol@example.com");
    let user = &as_principal(cluster, &operator, &WHO_AM_I)?.json()?["status"]["userInfo"];
    show(&user.to_string());
    ensure!(user["username"] == "ops:carol-example.com", "{user}");
    ensure!(user["groups"] == json!(["operators", "system:authenticated"]), "{user}");
    refused(as_principal(cluster, &operator, &["get", "nodes"])?.text(), "Forbidden")?;
    as_principal(cluster, "user/ann", &["get", "nodes"])?.text().map(drop)
}

fn all_others_are_refused(cluster: &Cluster, id: &str, worker: &str) -> Result<()> {
    step("all others are refused");
    let (controller, member) = (cluster.lab.instance("controllers")?, cluster.lab.instance("etcd-0")?);
    for (mut kubectl, reason) in [
        (as_holder(cluster, &token_of(cluster, worker, "another")?, &WHO_AM_I), "for another cluster"),
        (as_holder(cluster, &token_of(cluster, &member, id)?, &WHO_AM_I), "profile is not that of this cluster's"),
        (as_principal(cluster, "user/bob", &WHO_AM_I)?, "user/bob: it is not listed"),
        (as_principal(cluster, &format!("role/stranger/{worker}"), &WHO_AM_I)?, "its role is not the instance's"),
    ] {
        refused(kubectl.text(), "Unauthorized")?;
        show(&eventually("the controller has said why", || {
            let journal = cluster.lab.shell(&controller, "journalctl -u berth-identity -o cat")?;
            ensure!(!journal.contains("X-Amz-") && !journal.contains("k8s-aws-v1.aHR0"), "a token is in the journal");
            Ok(journal.lines().find(|line| line.contains(reason)).context(journal.clone())?.to_owned())
        })?);
    }
    Ok(())
}

fn a_reboot_needs_no_aws(cluster: &Cluster, worker: &str) -> Result<()> {
    step("reboot a worker while STS, EC2 and IAM are down");
    for service in ["sts", "ec2", "iam"] {
        cluster.lab.fault(&format!("down --service {service}"))?;
    }
    // So that the API server remembers no token.
    cluster.lab.shell(&cluster.lab.instance("controllers")?, "systemctl restart kube-apiserver")?;
    cluster.lab.run(&["reboot", worker])?;
    cluster.await_boot(worker)?;
    checks::a_pod_runs(cluster, "after-reboot", worker)
}

fn token_of(cluster: &Cluster, instance: &str, id: &str) -> Result<String> {
    let credential = cluster.lab.shell(instance, &format!("berth-agent token --cluster={id} --region=eu-west-1"))?;
    Ok(text(&serde_json::from_str::<Value>(&credential)?["status"]["token"]))
}

fn without_certificate(cluster: &Cluster, arguments: &[&str]) -> Command {
    let mut kubectl = cluster.kubectl(&[]);
    kubectl.env("KUBECONFIG", cluster.lab.folder.join("people")).args(arguments);
    kubectl
}

fn as_holder(cluster: &Cluster, token: &str, arguments: &[&str]) -> Command {
    without_certificate(cluster, &[&["--token", token], arguments].concat())
}

fn as_principal(cluster: &Cluster, principal: &str, arguments: &[&str]) -> Result<Command> {
    let variables = cluster.lab.command(&["env", "--json", "--as", principal]).json()?;
    let mut kubectl = without_certificate(cluster, arguments);
    kubectl.envs(serde_json::from_value::<BTreeMap<String, String>>(variables)?);
    Ok(kubectl)
}

fn certificate_request(name: &str, (signer, usage): (&str, &str), node: &str, hosts: &[String]) -> Result<Value> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let request = BASE64_STANDARD.encode(params.serialize_request(&KeyPair::generate()?)?.pem()?);
    Ok(json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": name},
        "spec": {"signerName": signer, "usages": ["digital signature", usage], "request": request},
    }))
}
