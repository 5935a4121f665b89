//! One cluster's life, from the commands in the manual as they are written there.

mod reader;

use std::fs;

use anyhow::{Context, Result, ensure};

use self::reader::{Reader, blocks};
use super::Outcome;
use crate::{
    lab::{self, Lab},
    process::{built, show, step},
    repository,
    settings::{self, Pods},
};

const START: &str = "getting-started.md";
const RESTORE: &str = "runbooks/etcd-restore.md";
const RESIZE: &str = "runbooks/etcd-resize.md";

pub fn run() -> Result<Outcome> {
    let lab = Lab::up("manual", "eu-west-1", lab::Options::default())?;
    let mut reader = Reader::new(&lab);
    get_started(&mut reader, &lab)?;
    look_after_the_nodes(&mut reader, &lab)?;
    look_after_etcd(&mut reader, &lab)?;
    reader.follow("runbooks/certs.md", 0)?;
    reader.enter("berth kubeconfig >demo.kubeconfig && kubectl create configmap heirloom")?;
    reader.follow(START, 6)?;
    restore_into_a_new_cluster(&mut reader, &lab)?;
    no_block_is_left(&reader)?;
    Ok(Outcome::Passed)
}

fn fit_to_the_lab(reader: &Reader<'_>, lab: &Lab) -> Result<()> {
    reader.edit(&settings::for_lab(Pods::Bridge))?;
    reader.edit(&[format!("amiId={}", lab.variables["BERTH_LAB_BAKED_AMI"]), "worker.nodePools.main.count=1".into()])
}

fn get_started(reader: &mut Reader<'_>, lab: &Lab) -> Result<()> {
    reader.values.push(("/usr/lib/berth/berth-agent-amd64", built("berth-agent").display().to_string()));
    reader.follow(START, 1)?;
    reader.follow(START, 2)?;
    reader.values.extend([("FILE", "out/user-data/etcd-0".into()), ("DIR", "out/root".into())]);
    reader.follow("reference/agent.md", 0)?;

    fit_to_the_lab(reader, lab)?;
    reader.edit(&["kubernetesVersion=1.33.4"])?;
    reader.follow(START, 3)?;
    reader.enter("git init -q && git config user.name operator && git config user.email operator@example.com")?;
    reader
        .enter("git config core.editor 'echo Edit >' && git add cluster.yaml berth.lock credentials && git commit")?;
    reader.follow(START, 4)?;
    reader.edit(&["worker.nodePools.main.kubelet.config.maxPods=50"])?;
    reader.follow(START, 5)?;
    reader.enter("kubectl get nodes -o jsonpath='{..capacity.pods}' | grep -w 50")
}

fn look_after_the_nodes(reader: &mut Reader<'_>, lab: &Lab) -> Result<()> {
    reader.values.push(("i-0123456789abcdef0", lab.instance("pool-main")?));
    follow_and_set(reader, "runbooks/upgrade.md", "kubernetesVersion=1.34.3")?;
    reader.enter("kubectl version | grep 'Server Version: v1.34.3'")?;
    for page in ["runbooks/roll.md", "runbooks/bad-change.md", "runbooks/spot.md", "reference/control-plane.md"] {
        reader.follow(page, 0)?;
    }
    let own_folder = reader.folder.clone();
    reader.enter("mkdir ~/colleague && cd ~/colleague")?;
    reader.follow("runbooks/two-operators.md", 0)?;
    reader.folder = own_folder;
    Ok(())
}

fn look_after_etcd(reader: &mut Reader<'_>, lab: &Lab) -> Result<()> {
    step("reference/etcd.md, on a member");
    show(&lab.shell(&lab.instance("etcd-0")?, &blocks("reference/etcd.md")?.concat().join("\n"))?);

    follow_and_set(reader, RESIZE, "etcd.count=5")?;
    reader.values.push(("--subnet a", "--subnet private1".into()));
    reader.follow_with("runbooks/etcd-replace.md", 0, |_, line| {
        // These two are named together because both are down.
        let down = if line.contains("replace 1 4") { ["etcd-1", "etcd-4"].as_slice() } else { &[] };
        down.iter().try_for_each(|member| lab.shell(&lab.instance(member)?, "systemctl stop etcd").map(drop))
    })?;
    follow_and_set(reader, RESIZE, "etcd.count=1")?;
    reader.values.push(("[SNAPSHOT]", String::new()));
    reader.follow(RESTORE, 0)
}

fn follow_and_set(reader: &mut Reader<'_>, page: &str, setting: &str) -> Result<()> {
    reader.follow_with(
        page,
        0,
        |reader, line| if line.starts_with("$EDITOR") { reader.edit(&[setting]) } else { Ok(()) },
    )
}

fn restore_into_a_new_cluster(reader: &mut Reader<'_>, lab: &Lab) -> Result<()> {
    let snapshot = lab.objects_written("/etcd/snapshots/")?.pop().context("no snapshot")?;
    let (prefix, _) = snapshot.split_once("/etcd/snapshots/").context("no prefix")?;
    reader.values.push(("/BUCKET/OLD-NAME/OLD-ID", prefix.into()));
    reader.enter("cd .. && mv demo old && mkdir new && cp old/cluster.yaml new && cd new")?;
    reader.edit(&["clusterName=heir"])?;
    reader.follow(RESTORE, 1)?;
    reader.enter("berth kubeconfig >demo.kubeconfig && kubectl get configmap heirloom")
}

fn no_block_is_left(reader: &Reader<'_>) -> Result<()> {
    let mut pages = vec![START.to_owned()];
    for runbook in fs::read_dir(repository("docs/runbooks"))? {
        pages.push(format!("runbooks/{}", runbook?.file_name().display()));
    }
    for page in pages {
        // The very first installs the package, which is for `make dist-test`.
        for block in usize::from(page == START)..blocks(&page)?.len() {
            ensure!(reader.has_followed(&page, block), "block {block} of {page} has not been run");
        }
    }
    Ok(())
}
