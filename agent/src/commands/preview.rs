//! `plan` and `render`: what a boot would do, from files alone.

use std::{
    fs,
    io::Read,
    path::{Component, Path, PathBuf},
};

use berth_plan::{Inputs, facts::Facts, step::Plan};
use berth_shared::{bundle, report::BootKind, user_data::Launch};

use crate::{
    host::files,
    print,
    problem::{Context, Problem, Result},
};

#[derive(clap::Args)]
pub struct Sources {
    /// User-data from `berth render`
    #[arg(long, value_name = "FILE")]
    user_data: PathBuf,
    /// The bundle, if the user-data does not carry it [default: ../bundles/<digest>, from the user-data's folder]
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    /// JSON that replaces example facts: instanceId, instanceType, region, zone, privateIp, resolvConf
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// Plan a later boot of the instance, not its first
    #[arg(long)]
    reboot: bool,
}

pub fn plan(sources: &Sources, json: bool) -> Result<()> {
    let plan = sources.plan().map_err(Problem::bad_input)?;
    print(if json { serde_json::to_string_pretty(&plan)? + "\n" } else { plan.to_string() })
}

pub fn render(sources: &Sources, root: &Path) -> Result<()> {
    for file in sources.plan().map_err(Problem::bad_input)?.files() {
        let relative = Path::new(file.path.trim_start_matches('/'));
        if relative.components().any(|part| part == Component::ParentDir) {
            return Err(Problem::fatal(format!("{} would leave the root", file.path)).bad_input());
        }
        files::write(root.join(relative), &file.content, file.mode)?;
        print(format!("{}\n", file.path))?;
    }
    Ok(())
}

impl Sources {
    fn plan(&self) -> Result<Plan> {
        let launch = Launch::parse(&read(&self.user_data)?).context(self.user_data.display())?;
        let beside = || self.user_data.with_file_name(format!("../bundles/{}", launch.bundle));
        let packed = match (&self.bundle, &launch.inline_bundle) {
            (Some(path), _) => read(path)?,
            (None, Some(inline)) => inline.clone(),
            (None, None) => read(&beside()).remedy("name the bundle with --bundle")?,
        };
        let facts = match &self.facts {
            Some(path) => {
                let text = String::from_utf8(read(path)?).context(path.display())?;
                serde_json::from_str(text.trim_start_matches('\u{feff}')).context(path.display())?
            }
            None => Facts::default(),
        };
        let boot = if self.reboot { BootKind::Reboot } else { BootKind::First };
        let spec = bundle::unpack(&packed, &launch.bundle)?;
        Ok(berth_plan::plan(Inputs { spec: &spec, launch: &launch, facts: &facts, boot })?)
    }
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
