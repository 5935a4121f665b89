//! `cloud-init query`

use std::path::{Path, PathBuf};

use berth_cloud::{
    instance_data::{REDACTED, alias, with_aliases, with_v1_on_top},
    paths,
    read::{gunzip, jinja},
};
use nix::unistd::Uid;
use serde_json::Value;

use super::{
    crawl::{PUBLIC_FILE, SENSITIVE_FILE},
    pretty, under,
};
use crate::{
    host::files,
    print,
    problem::{Context, Problem, Result},
};

#[derive(Default, clap::Args)]
pub struct Options {
    /// A key, with dots between its steps: v1.region
    varname: Option<String>,
    /// Show everything
    #[arg(short, long)]
    all: bool,
    /// Show the keys of a map
    #[arg(short, long)]
    list_keys: bool,
    /// Render a Jinja template: '{{ v1.region }}'
    #[arg(short, long)]
    format: Option<String>,
    /// Read this file for instance data
    #[arg(short, long, value_name = "FILE")]
    instance_data: Option<PathBuf>,
    /// Read this file for user-data
    #[arg(short, long, value_name = "FILE")]
    user_data: Option<PathBuf>,
}

pub fn run(root: &Path, options: &Options) -> Result<u8> {
    if !options.all && !options.list_keys && options.varname.is_none() && options.format.is_none() {
        return Err(Problem::fatal("nothing is asked for").remedy("give a key, --all, --list-keys or --format"));
    }
    print(answer(load(root, options, Uid::current().is_root())?, options)? + "\n")?;
    Ok(0)
}

fn load(root: &Path, options: &Options, is_root: bool) -> Result<Value> {
    let published = under(root, paths::RUN).join(if is_root { SENSITIVE_FILE } else { PUBLIC_FILE });
    let path = options.instance_data.as_ref().unwrap_or(&published);
    let absent = || Problem::fatal(format!("{} is not there", path.display())).remedy("see `cloud-init status --long`");
    let mut document: serde_json::Map<_, _> =
        serde_json::from_slice(&files::read(path)?.ok_or_else(absent)?).context(path.display())?;
    let path = options.user_data.clone().unwrap_or_else(|| under(root, paths::CURRENT).join("user-data.txt"));
    let user_data = if is_root {
        let bytes = files::read(&path)?.unwrap_or_default();
        String::from_utf8_lossy(&gunzip(&bytes).unwrap_or(bytes)).into()
    } else {
        format!("<{REDACTED}> file:{}", path.display())
    };
    document.extend([("userdata".into(), user_data.into()), ("vendordata".into(), "".into())]);
    Ok(with_v1_on_top(document.into()))
}

fn answer(document: Value, options: &Options) -> Result<String> {
    if let Some(template) = &options.format {
        return jinja::render(template, &with_aliases(document)).map_err(|(_, message)| Problem::fatal(message));
    }
    let (mut found, name) = (&document, options.varname.as_deref().unwrap_or_default());
    for step in name.split('.').filter(|_| !name.is_empty()) {
        let aliased = || found.as_object()?.iter().find(|(key, _)| alias(key) == step).map(|(_, value)| value);
        let unknown =
            || Problem::fatal(format!("instance data has no `{name}`")).remedy("see `cloud-init query --all`");
        found = found.get(step).or_else(aliased).ok_or_else(unknown)?;
    }
    match found {
        Value::Object(map) if options.list_keys => Ok(map.keys().cloned().collect::<Vec<_>>().join("\n")),
        _ if options.list_keys => Err(Problem::fatal(format!("`{name}` is not a map, so it has no keys"))),
        Value::String(text) => Ok(text.clone()),
        other => pretty(other),
    }
}

#[cfg(test)]
mod tests {
    use berth_cloud::instance_data::InstanceData;

    use super::*;

    fn ask(options: Options, is_root: bool) -> Result<String> {
        let root = tempfile::tempdir().unwrap();
        super::super::crawl::publish(root.path(), &InstanceData::example()).unwrap();
        files::write(under(root.path(), paths::CURRENT).join("user-data.txt"), "secret", files::PRIVATE).unwrap();
        answer(load(root.path(), &options, is_root)?, &options)
    }

    fn key(name: &str) -> Options {
        Options { varname: Some(name.into()), ..Options::default() }
    }

    #[test]
    fn a_key_is_found_by_either_spelling() {
        for name in ["region", "v1.region", "ds.meta_data.placement.region", "ds.meta-data.placement.region"] {
            assert_eq!(ask(key(name), false).unwrap(), "us-east-1");
        }
        let keys = Options { list_keys: true, ..key("ds.meta_data.placement") };
        assert_eq!(ask(keys, false).unwrap(), "availability-zone\nregion");
        assert_eq!(ask(key("sys_info.dist"), false).unwrap(), "[\n \"debian\",\n \"13\",\n \"trixie\"\n]");
        let template = Options { format: Some("{{ ds.meta_data.local_ipv4 }}!".into()), ..Options::default() };
        assert_eq!(ask(template, false).unwrap(), "10.0.0.10!");
        assert_eq!(ask(key("v1.regoin"), false).unwrap_err().cause, "instance data has no `v1.regoin`");
    }

    // LOG-1
    #[test]
    fn only_root_sees_user_data() {
        assert_eq!(ask(key("userdata"), true).unwrap(), "secret");
        assert!(ask(key("userdata"), false).unwrap().starts_with("<redacted for non-root user>"));
    }
}
