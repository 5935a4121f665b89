//! `berth plan`: what `berth apply` would do, and why.

use anyhow::Result;
use berth_model::{Credentials, Lock, StackKind};
use serde_json::json;
use time::OffsetDateTime;

use crate::{
    aws::Aws,
    decide::{
        ownership::Claim,
        plan::entry::{self, Entry},
    },
    deploy::{Options, Site, Target, checks::Findings, lease, plan::preview, target::groups_named},
    deployed::Deployed,
    doctor,
    error::{CHANGES, Exit, Problem},
    local::folder::{Folder, FolderArgs},
    terminal::{print, print_json, say},
    text::list,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// Plan only this group: etcd, etcd-N, controllers, pools or a pool's name. Repeatable
    #[arg(long, value_name = "GROUP")]
    only: Vec<String>,
    /// Plan to delete the pools and other stacks that are no longer in the file
    #[arg(long)]
    prune: bool,
    /// Exit with 3 if there are changes
    #[arg(long)]
    detailed_exitcode: bool,
    /// Go on without the checks of berth doctor
    #[arg(long)]
    skip_doctor: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let opened = Opened::new(args.folder.open()?, args.skip_doctor).await?;
    let only = groups_named(&opened.folder.cluster, &opened.deployed, &args.only)?;
    // A failed update that was kept can be planned over, though only --keep-failed applies that.
    let options = Options { only, prune: args.prune, keep_failed: true, ..Options::default() };
    let entries = match opened {
        Opened { lock: Some(_), credentials: Some(_), .. } if !opened.needs_base() => opened.plan(&options).await?,
        _ => opened.first_plan().await?,
    };
    let has_changes = entries.iter().any(Entry::is_change);
    match args.json {
        true => print_json(&json!({ "hasChanges": has_changes, "stacks": entries }))?,
        false => print(
            entries.iter().map(|entry| format!("{entry}\n")).collect::<String>() + &entry::tally(&entries) + "\n",
        )?,
    }
    if has_changes && args.detailed_exitcode { Err(Exit(CHANGES).into()) } else { Ok(()) }
}

/// A folder that may be incomplete, checked against the account.
pub struct Opened {
    pub folder: Folder,
    pub aws: Aws,
    pub lock: Option<Lock>,
    pub credentials: Option<Credentials>,
    pub deployed: Deployed,
}

impl Opened {
    pub async fn new(folder: Folder, skip_doctor: bool) -> Result<Self> {
        let (cluster, lock) = (&folder.cluster, folder.lock()?);
        let cluster_id = lock.as_ref().map(|lock| lock.cluster_id.as_str());
        let credentials = folder.credentials(cluster_id)?;
        if let Some(credentials) = &credentials {
            let warnings = credentials.check_expiry(OffsetDateTime::now_utc()).map_err(Problem::invalid)?;
            warnings.iter().for_each(|warning| say(format_args!("warning: {warning}")));
        }

        let aws = Aws::new(cluster.region()).await;
        let (name, region, caller) = (cluster.name(), cluster.region(), aws.sts.caller().await?);
        say(format_args!("cluster {name} in {region}, account {}, as {}", caller.account, caller.arn));
        let deployed = Deployed::read(&aws, cluster).await?;
        deployed.check(cluster, Claim { cluster_id, ca: credentials.as_ref().map(Credentials::origin) })?;
        if !skip_doctor {
            doctor::before_apply(&aws, cluster, lock.as_ref(), &deployed).await?;
        }
        Ok(Self { folder, aws, lock, credentials, deployed })
    }

    /// Whether the base stack has yet to supply the bucket, or the key for new credentials.
    pub fn needs_base(&self) -> bool {
        let cluster = &self.folder.cluster;
        let needs_key = self.credentials.is_none() && cluster.has_credentials();
        self.deployed.resolve(&cluster.bucket()).is_err()
            || (needs_key && self.deployed.resolve(&cluster.kms_key()).is_err())
    }

    /// From stand-ins for the lock and the credentials, for a cluster with at most a base stack.
    pub async fn first_plan(&self) -> Result<Vec<Entry>> {
        let cluster = &self.folder.cluster;
        self.deployed.refuse_another_bucket()?;
        let mut stacks = berth_model::preview(cluster).map_err(Problem::invalid)?.stacks;
        stacks.retain(|stack| stack.kind != StackKind::Base);
        let base = cluster.base_stack(self.lock.as_ref().map_or("new", |lock| &lock.cluster_id));
        let stacks: Vec<_> = base.iter().chain(&stacks).collect();
        preview(&Site::new(&self.aws, None), Findings::default(), &stacks, &self.deployed).await
    }

    async fn plan(self, options: &Options) -> Result<Vec<Entry>> {
        let Self { folder, aws, lock: Some(mut lock), credentials: Some(credentials), deployed } = self else {
            return self.first_plan().await;
        };
        let needs = lock.needs(&folder.cluster).map_err(Problem::invalid)?;
        if !needs.is_empty() {
            say(format_args!("berth.lock lacks {}: zeros stand in until berth lock or apply pins them", list(&needs)));
        }
        needs.into_iter().for_each(|need| lock.stand_in(need));
        let mut target = Target::new(folder, aws, lock, credentials, deployed)?;
        if let Some(holder) = lease::holder(&target.store).await? {
            say(format_args!("warning: the lease is held by {holder}"));
        }
        target.plan(options).await
    }
}
