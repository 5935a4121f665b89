//! `berth render`: stacks, user-data and bundles as files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use berth_model::{MAX_FILE_BYTES, Rendered};
use berth_shared::versioned::Versioned;
use serde::{Deserialize, Serialize};

use crate::{
    error::Problem,
    local::{files, folder::FolderArgs},
    terminal::{print_json, say},
    text::count,
};

const FOLDERS: [&str; 3] = ["stacks", "user-data", "bundles"];
const MANIFEST: &str = ".berth-render.json";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    folder: FolderArgs,
    /// The folder in which to write stacks/, user-data/ and bundles/
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Put marked stand-ins for berth.lock and credentials/. The result cannot be deployed
    #[arg(long)]
    preview: bool,
    /// Print the names of the files as JSON
    #[arg(long)]
    json: bool,
}

/// What a render wrote, which is all that a later one may delete.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    pub files: BTreeSet<String>,
}

impl Versioned for Manifest {
    const NAME: &str = "list of rendered files";
    const VERSION: u32 = 1;
}

pub fn run(args: &Args) -> Result<()> {
    let folder = args.folder.open()?;
    let rendered = if args.preview {
        berth_model::preview(&folder.cluster)
    } else {
        let lock = folder.require_lock("run berth lock and berth credentials, or pass --preview")?;
        let credentials = folder.require_credentials(&lock.cluster_id, "run berth credentials, or pass --preview")?;
        berth_model::render(&folder.cluster, &lock, &credentials)
    };
    let manifest = write(&args.out, &contents(&rendered.map_err(Problem::invalid)?))?;
    let caveat = if args.preview { ", with stand-ins: they cannot be deployed" } else { "" };
    say(format_args!("wrote {} to {}{caveat}", count(manifest.files.len(), "file"), args.out.display()));
    if args.json { print_json(&manifest) } else { Ok(()) }
}

fn contents(rendered: &Rendered) -> BTreeMap<String, &[u8]> {
    let stacks = rendered.stacks.iter().map(|stack| (format!("stacks/{}.json", stack.name), stack.template.as_slice()));
    let groups = rendered.groups.iter().flat_map(|group| {
        let user_data = (format!("user-data/{}", group.name), group.user_data.as_bytes());
        [user_data, (format!("bundles/{}", group.bundle_digest), group.bundle.as_slice())]
    });
    stacks.chain(groups).collect()
}

fn write(out: &Path, contents: &BTreeMap<String, &[u8]>) -> Result<Manifest> {
    let path = out.join(MANIFEST);
    let earlier = match files::read(&path, MAX_FILE_BYTES) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Manifest::default(),
        bytes => Manifest::from_json(&bytes.with_context(|| format!("cannot read {}", path.display()))?)
            .map_err(|error| Problem::invalid(format!("{}: {error}", path.display())).remedy("delete that file"))?,
    };
    let manifest = Manifest { files: contents.keys().cloned().collect() };

    // Both renders are listed until this one is complete, so that an interruption loses track of no file.
    files::replace(&path, &Manifest { files: &earlier.files | &manifest.files }.to_json())?;
    for (name, bytes) in contents {
        files::replace(&out.join(name), bytes)?;
    }
    for stale in earlier.files.difference(&manifest.files).filter(|name| is_output(name)).map(|name| out.join(name)) {
        match fs::remove_file(&stale) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot delete {}", stale.display()))?,
        }
    }
    files::replace(&path, &manifest.to_json())?;
    Ok(manifest)
}

fn is_output(name: &str) -> bool {
    name.split_once('/').is_some_and(|(folder, file)| FOLDERS.contains(&folder) && !file.contains('/'))
}
