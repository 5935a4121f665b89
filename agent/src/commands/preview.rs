//! `plan` and `render`: what a boot would do, from files alone.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use berth_cloud::{
    facts::Distro,
    instance_data::InstanceData,
    module::Frequency,
    plan::Plan as CloudPlan,
    preview::{self, Effect},
    read::{self, Severity},
};
use berth_plan::{Inputs, facts::Facts, step::Plan};
use berth_shared::{
    bundle,
    report::BootKind,
    user_data::{Launch, LaunchError},
};
use clap::builder::PossibleValuesParser;

use crate::{
    boot::eks,
    cloud::source,
    host::files,
    print,
    problem::{Context, Problem, Result},
};

#[derive(clap::Args)]
pub struct Sources {
    /// Any user-data: a cloud-config, a script, MIME, an EKS NodeConfig, or what `berth render` wrote
    #[arg(long, value_name = "FILE")]
    user_data: PathBuf,
    /// The image's distribution [default: that of --image, or debian]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(Distro::names()))]
    distro: Option<String>,
    /// The root folder of an image, for its /etc/cloud and /etc/os-release
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Fail on any key that is reported, not only on errors
    #[arg(long)]
    strict: bool,
    /// A cluster node's bundle, if the user-data does not carry it [default: ../bundles/<digest>, from the user-data's folder]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// JSON that replaces example facts: instanceId, instanceType, region, zone, privateIp, resolvConf
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// Plan a later boot of the instance, not its first
    #[arg(long)]
    reboot: bool,
}

/// A cluster node with a pool's cloud-config has both.
struct Plans {
    node: Option<Plan>,
    cloud: Option<CloudPlan>,
}

pub fn plan(sources: &Sources, json: bool) -> Result<()> {
    let Plans { node, cloud } = sources.plans().map_err(Problem::bad_input)?;
    if json {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Both<'a> {
            #[serde(flatten)]
            node: &'a Plan,
            #[serde(skip_serializing_if = "Option::is_none")]
            cloud_config: Option<serde_json::Value>,
        }
        let cloud_config = cloud.as_ref().map(CloudPlan::to_json);
        let text = match &node {
            Some(node) => serde_json::to_string_pretty(&Both { node, cloud_config })?,
            None => serde_json::to_string_pretty(&cloud_config)?,
        };
        print(text + "\n")?;
    } else {
        let texts = node.iter().map(Plan::to_string).chain(cloud.iter().map(CloudPlan::to_string));
        print(texts.collect::<Vec<_>>().join("\n"))?;
    }
    cloud.iter().try_for_each(|cloud| sources.judge(cloud))
}

pub fn render(sources: &Sources, root: &Path) -> Result<()> {
    print(write_files(sources, root)?)
}

/// Returns their paths, one on each line.
fn write_files(sources: &Sources, root: &Path) -> Result<String> {
    let Plans { node, cloud } = sources.plans().map_err(Problem::bad_input)?;
    cloud.iter().try_for_each(|cloud| sources.judge(cloud))?;
    fs::create_dir_all(root).context(root.display())?;
    let mut rendered = BTreeMap::new();
    for effect in preview::effects(cloud.iter().flat_map(CloudPlan::ops)) {
        apply(effect, &mut rendered, sources.image.as_deref())?;
    }
    let cloud_files = rendered.iter().map(|(path, (content, mode))| (path, &content[..], *mode));
    let node_files = node.iter().flat_map(Plan::files).map(|file| (&file.path, file.content.as_ref(), file.mode));
    let (mut root, mut batch, mut listing) = (Root::new(root)?, BTreeMap::new(), String::new());
    for (path, content, mode) in cloud_files.chain(node_files) {
        batch.insert(root.join(path)?, (content, mode));
        listing += &format!("{path}\n");
    }
    files::write_all(&batch)?;
    Ok(listing)
}

/// Starts from the image's file, not the last render's, so that rendering twice appends once.
fn apply(effect: Effect, rendered: &mut BTreeMap<String, (Vec<u8>, u32)>, image: Option<&Path>) -> Result<()> {
    let take = |path: &str| -> Result<_> {
        let in_image = image.and_then(|image| Root::new(image).ok()?.join(path).ok());
        let file =
            in_image.and_then(|path| Some((fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?, path)));
        match (rendered.get(path), file) {
            (None, Some((file, path))) => Ok(Some((read(&path)?, file.permissions().mode() & 0o7777))),
            (known, _) => Ok(known.cloned()),
        }
    };
    match effect {
        Effect::Write(file) => {
            let old = if file.append { take(&file.path)?.unwrap_or_default().0 } else { Vec::new() };
            rendered.insert(file.path, ([old, file.content].concat(), file.mode));
        }
        Effect::Edit(edit) => {
            let old = take(&edit.path)?;
            let text = old.as_ref().map(|(content, _)| String::from_utf8_lossy(content));
            if let Some(new) = (edit.change)(text.as_deref()) {
                rendered.insert(edit.path, (new.into_bytes(), old.map_or(edit.mode, |(_, mode)| mode)));
            }
        }
        Effect::Remove(path) => drop(rendered.remove(&path)),
    }
    Ok(())
}

/// A folder that stands for `/`.
struct Root {
    path: PathBuf,
    checked_folders: BTreeSet<PathBuf>,
}

impl Root {
    fn new(path: &Path) -> Result<Self> {
        Ok(Self { path: path.canonicalize().context(path.display())?, checked_folders: BTreeSet::new() })
    }

    /// Neither `..` nor a link in the folder may lead out of it.
    fn join(&mut self, path: &str) -> Result<PathBuf> {
        let relative = Path::new(path.trim_start_matches('/'));
        let target = self.path.join(relative);
        let folder = target.parent().unwrap_or(&target);
        let real = || folder.ancestors().find_map(|folder| folder.canonicalize().ok());
        let is_inside =
            self.checked_folders.contains(folder) || real().is_some_and(|real| real.starts_with(&self.path));
        if !is_inside || relative.components().any(|part| part == Component::ParentDir) {
            return Err(Problem::fatal(format!("{path} would leave the root")).bad_input());
        }
        self.checked_folders.insert(folder.into());
        Ok(target)
    }
}

impl Sources {
    fn plans(&self) -> Result<Plans> {
        let (user_data, facts) = (read(&self.user_data)?, self.facts()?);
        let mut cloud = self.cloud_plan(&user_data, facts.clone())?;
        let facts = facts.unwrap_or_default();
        let launch = match Launch::parse(&user_data) {
            Err(LaunchError::Foreign) => {
                let launch = self.eks_launch(&user_data, &facts, &mut cloud)?;
                let node = launch.map(|launch| self.node_plan(&launch, &facts)).transpose()?;
                return Ok(Plans { node, cloud: Some(cloud) });
            }
            launch => launch.context(self.user_data.display())?,
        };
        Ok(Plans { node: Some(self.node_plan(&launch, &facts)?), cloud: (cloud.parts.len() > 1).then_some(cloud) })
    }

    /// What a NodeConfig has to report goes with the rest of the user-data's.
    fn eks_launch(&self, user_data: &[u8], facts: &Facts, cloud: &mut CloudPlan) -> Result<Option<Launch>> {
        let mut documents = read::node_configs(user_data);
        if documents.is_empty() {
            return Ok(None);
        }
        documents.extend(self.image.as_deref().map(eks::drop_ins).transpose()?.unwrap_or_default());
        let worker = eks::worker(&documents, &facts.instance_id, true)?;
        cloud.notices.extend(worker.warnings);
        Ok(Some(worker.launch))
    }

    fn facts(&self) -> Result<Option<Facts>> {
        let Some(path) = &self.facts else { return Ok(None) };
        let text = String::from_utf8(read(path)?).context(path.display())?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context(path.display())
    }

    fn node_plan(&self, launch: &Launch, facts: &Facts) -> Result<Plan> {
        let beside = || self.user_data.with_file_name(format!("../bundles/{}", launch.bundle));
        let packed = match (&self.bundle, &launch.inline_bundle) {
            (Some(path), _) => read(path)?,
            (None, Some(inline)) => inline.clone(),
            (None, None) => read(&beside()).remedy("name the bundle with --bundle")?,
        };
        let boot = if self.reboot { BootKind::Reboot } else { BootKind::First };
        let spec = bundle::unpack(&packed, &launch.bundle)?;
        Ok(berth_plan::plan(Inputs { spec: &spec, launch, facts, boot })?)
    }

    fn cloud_plan(&self, user_data: &[u8], facts: Option<Facts>) -> Result<CloudPlan> {
        let image = self.image.as_deref().map(|root| root.canonicalize().context(root.display())).transpose()?;
        let distro = match (&self.distro, &image) {
            (None, Some(root)) => source::distro(root).remedy("name one with --distro")?,
            (name, _) => Distro::named(name.as_deref().unwrap_or("debian")).expect("clap has checked the name"),
        };
        let image = image.as_deref().map(source::image_config).transpose()?.unwrap_or_default();
        let instance = example_instance(&distro, facts);
        let found =
            read::read(&read::Sources { user_data, image: &image, instance: &instance, included: &BTreeMap::new() });
        let mut plan = CloudPlan::new(found, distro, instance);
        plan.steps.retain(|step| !self.reboot || step.frequency == Frequency::Always);
        Ok(plan)
    }

    /// Prints what is wrong with the user-data, and fails if that is enough.
    fn judge(&self, plan: &CloudPlan) -> Result<()> {
        let faults = plan.faults();
        let level = |severity| if severity == Severity::Warning { "warning" } else { "error" };
        let deprecations = plan.deprecations.iter().map(|notice| ("deprecated", notice));
        for (level, notice) in deprecations.chain(faults.iter().map(|notice| (level(notice.severity), notice))) {
            let _ = writeln!(io::stderr(), "{level}: {notice}");
        }
        match faults.iter().filter(|notice| self.strict || notice.severity != Severity::Warning).count() {
            0 => Ok(()),
            count => {
                let problems = if count == 1 { "problem" } else { "problems" };
                Err(Problem::fatal(format!("{} has {count} {problems}", self.user_data.display())).bad_input())
            }
        }
    }
}

fn example_instance(distro: &Distro, facts: Option<Facts>) -> InstanceData {
    let mut instance = InstanceData::example();
    let system = &mut instance.system;
    (system.distro, system.distro_version) = (distro.name.clone(), distro.version.clone());
    system.distro_release = distro.release.clone();
    let Some(facts) = facts else { return instance };
    let domain = if facts.region == "us-east-1" { "ec2".to_owned() } else { format!("{}.compute", facts.region) };
    let name = format!("ip-{}.{domain}.internal", facts.private_ip.to_string().replace('.', "-"));
    for (item, field, value) in [
        ("/instance-id", Some("instanceId"), facts.instance_id),
        ("/instance-type", Some("instanceType"), facts.instance_type),
        ("/placement/region", Some("region"), facts.region),
        ("/placement/availability-zone", Some("availabilityZone"), facts.zone),
        ("/local-ipv4", Some("privateIp"), facts.private_ip.to_string()),
        ("/local-hostname", None, name.clone()),
        ("/hostname", None, name),
    ] {
        let slots = [instance.meta_data.pointer_mut(item), field.and_then(|field| instance.identity.get_mut(field))];
        slots.into_iter().flatten().for_each(|slot| *slot = value.as_str().into());
    }
    instance
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = bundle::MAX_BYTES;
    fs::File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .context(path.display())?;
    if bytes.len() > limit {
        return Err(Problem::fatal(format!("{} is over the limit of {limit} bytes", path.display())));
    }
    Ok(bytes)
}
