//! `berth certs`: when each certificate expires, from the folder and from the nodes.

mod rotate;

use std::time::Duration;

use anyhow::Result;
use berth_model::{Credentials, StackKind, credentials::rotation::Stage};
use berth_shared::{
    digest::Digest,
    pki::{
        self, Authority,
        inventory::{Inventory, ListKubelets, ListLeaves, Seen},
    },
    spec::RoleKind,
};
use futures::future::try_join_all;
use serde::Serialize;
use time::{OffsetDateTime, macros::format_description};

use crate::{
    aws::cloudformation::Stack,
    decide::rotation,
    deploy::Target,
    deployed::reports,
    error::Problem,
    local::folder::{Folder, FolderArgs},
    terminal::{print, print_json, say},
    text::{list, table},
};

const PATIENCE: Duration = Duration::from_secs(20);
/// A controller calls every kubelet.
const KUBELETS_PATIENCE: Duration = Duration::from_secs(60);
/// A node looks at its leaves at least every ten minutes.
const OVERDUE: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    folder: FolderArgs,
    /// Print the certificates and the warnings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Replace the CAs, one stage at a time
    RotateCa(rotate::Args),
}

#[derive(Default, Serialize)]
struct Listing {
    stage: Option<Stage>,
    authorities: Vec<Ca>,
    leaves: Vec<Seen>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Ca {
    name: Authority,
    fingerprint: Digest,
    #[serde(with = "time::serde::rfc3339")]
    expires: OffsetDateTime,
    /// If not, it is only trusted.
    signs: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    if let Some(Command::RotateCa(args)) = &args.command {
        return rotate::run(args).await;
    }
    let folder = args.folder.open()?;
    refuse_eks(&folder)?;
    let credentials = folder.require_credentials(&folder.cluster_id()?, "run berth credentials")?;
    let mut listing = Listing::of(&credentials)?;
    if let Err(error) = async { listing.add_nodes(&Target::open(&args.folder).await?).await }.await {
        listing.warnings.push(format!("the nodes were not asked: {error:#}"));
    }
    if args.json { print_json(&listing) } else { print(listing.tables()) }?;
    listing.warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
    Ok(())
}

fn refuse_eks(folder: &Folder) -> Result<(), Problem> {
    if folder.cluster.is_eks() {
        Err(Problem::invalid("EKS holds this cluster's CA and renews its leaves"))
    } else {
        Ok(())
    }
}

impl Listing {
    fn of(credentials: &Credentials) -> Result<Self> {
        let warnings = credentials.check_expiry(OffsetDateTime::now_utc());
        let warnings = warnings.unwrap_or_else(|error| vec![error.to_string()]);
        let mut listing = Self { stage: credentials.rotation().map(|it| it.stage), warnings, ..Self::default() };
        for name in Authority::ALL {
            for (index, pem) in pki::certificates(credentials.certificate(name).as_bytes())?.iter().enumerate() {
                let (fingerprint, expires) = (pki::fingerprint(pem)?, pki::expiry(pem.as_bytes())?);
                listing.authorities.push(Ca { name, fingerprint, expires, signs: index == 0 });
            }
        }
        let all = Authority::ALL.map(|authority| credentials.certificate(authority)).concat();
        for (name, pem) in credentials.shipped_leaves() {
            listing.leaves.push(Seen::of("credentials/", name, pem.as_bytes(), &all)?);
        }
        Ok(listing)
    }

    async fn add_nodes(&mut self, target: &Target) -> Result<()> {
        let groups = || target.deployed.groups();
        if groups().next().is_none() {
            return Err(Problem::failed("the cluster is not deployed").into());
        }
        let behind = rotation::behind(target.credentials.marks(), groups().map(|(_, stack)| stack));
        match self.stage {
            Some(stage) if !behind.is_empty() => {
                self.warnings.push(format!("stage {stage} of the CA rotation has not reached {}", list(behind)));
            }
            Some(stage) if stage.trusts_both() => {
                self.warnings.push(format!("the CA rotation is at stage {stage}: the old CAs are still trusted"));
            }
            _ => {}
        }

        let with_leaves = groups().filter(|(kind, _)| kind.role() != Some(RoleKind::Worker));
        let (found, kubelets) =
            tokio::join!(try_join_all(with_leaves.map(|(kind, stack)| leaves(target, kind, stack))), kubelets(target));
        let unseen =
            |error| Inventory { problems: vec![format!("no kubelet was seen: {error:#}")], leaves: Vec::new() };
        for Inventory { leaves, problems } in found?.into_iter().chain([kubelets.unwrap_or_else(unseen)]) {
            self.warnings.extend(problems);
            self.warnings.extend(leaves.iter().filter_map(|leaf| warning(leaf, OffsetDateTime::now_utc())));
            self.leaves.extend(leaves);
        }
        Ok(())
    }

    fn tables(&self) -> String {
        let minute = format_description!("[year]-[month]-[day] [hour]:[minute]");
        let when = |time: Option<OffsetDateTime>| time.and_then(|it| it.format(minute).ok()).unwrap_or("-".into());
        let short = |digest: Option<Digest>| digest.map_or("-".into(), |digest| format!("{:.8}", digest.to_string()));
        let authorities = self.authorities.iter().map(|ca| {
            let job = if ca.signs { "signs" } else { "trusted" };
            [ca.name.to_string(), short(Some(ca.fingerprint)), when(Some(ca.expires)), job.into()]
        });
        let leaves = (self.leaves.iter())
            .map(|it| [it.node.clone(), it.name.clone(), short(it.signer), when(Some(it.expires)), when(it.renews)]);
        let mut tables = vec![table(["CA", "SHA-256", "EXPIRES (UTC)", "USE"], authorities)];
        if !self.leaves.is_empty() {
            tables.push(table(["NODE", "LEAF", "CA", "EXPIRES (UTC)", "RENEWS BY"], leaves));
        }
        tables.join("\n")
    }
}

async fn leaves(target: &Target, kind: &StackKind, stack: &Stack) -> Result<Inventory> {
    let (group, instances) = (kind.suffix(), reports::instances(&target.aws, &stack.id).await?);
    let replies = target.store.ask_all(&group, &ListLeaves, instances.len(), PATIENCE).await?;
    let silent = instances.iter().filter(|instance| !replies.contains_key(&instance.id));
    let problems = silent.map(|instance| format!("node {} ({group}) did not answer", instance.id)).collect();
    let mut all = Inventory { leaves: Vec::new(), problems };
    for reply in replies.into_values() {
        let reply =
            reply.unwrap_or_else(|problem| Inventory { leaves: Vec::new(), problems: vec![problem.to_string()] });
        all.leaves.extend(reply.leaves);
        all.problems.extend(reply.problems);
    }
    Ok(all)
}

/// With no signer, kubelets have no certificate of the cluster's.
async fn kubelets(target: &Target) -> Result<Inventory> {
    if target.cluster().has_own_pki() {
        return Ok(Inventory::default());
    }
    target.store.ask(&StackKind::Controllers.suffix(), &ListKubelets, KUBELETS_PATIENCE).await
}

fn warning(Seen { node, name, expires, renews, .. }: &Seen, now: OffsetDateTime) -> Option<String> {
    let date = expires.date();
    let state = match renews {
        _ if *expires <= now => format!("expired on {date}"),
        Some(due) if *due + OVERDUE < now => format!("is overdue for renewal, and expires on {date}"),
        None if *expires < now + pki::renewal::NOTICE => format!("expires on {date}, and nothing renews it"),
        _ => return None,
    };
    Some(format!("{name} on {node} {state}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    // CERT-1
    #[test]
    fn a_leaf_draws_a_warning_once_its_renewal_is_missed_or_nobody_will_renew_it() {
        let day = |number| OffsetDateTime::UNIX_EPOCH + time::Duration::days(number);
        let says = |renews, now| {
            let leaf = Seen { node: "i-1".into(), name: "admin".into(), expires: day(300), renews, signer: None };
            warning(&leaf, day(now)).unwrap_or_default()
        };
        assert_eq!([says(Some(day(290)), 289), says(None, 269)], ["", ""]);
        assert!(says(Some(day(200)), 201).contains("overdue"));
        assert!(says(None, 271).contains("nothing renews it"));
        assert!(says(Some(day(200)), 300).contains("expired on"));
    }
}
