//! `yum_repos`: a file for each repository that the image does not have.

use crate::{
    facts::Facts,
    field::{Field, Result},
    module::{Frequency, Module, Stage},
    op::Op,
    system::{or_skip, sorted},
};

const KEYS: &[&str] = &["yum_repos", "yum_repo_dir"];
pub const MODULE: Module = Module::new("yum_add_repo", Stage::Config, Frequency::Instance, KEYS, plan);

fn plan(config: &Field<'_>, facts: &Facts) -> Result<Vec<Op>> {
    let (repos, folder) = (config.get("yum_repos"), config.get("yum_repo_dir").text_or("/etc/yum.repos.d")?);
    if facts.distro.is_debian_like() {
        // As in cloud-init, one document can serve both families.
        repos.settle();
        return Ok(Vec::new());
    }
    let write = |(id, repo): (&str, Field<'_>)| {
        let id = id.replace(' ', "-");
        let text = or_skip(&repo, section(&id, &repo))?;
        let path = format!("{}/{id}.repo", folder.trim_end_matches('/'));
        Some(Op::edit(path, "make it, unless it is there", move |old| old.is_none().then(|| text.clone())))
    };
    Ok(sorted(&repos)?.into_iter().filter_map(write).collect())
}

fn section(id: &str, repo: &Field<'_>) -> Result<String> {
    if id.contains(['/', '[', ']', '\n']) {
        return Err(repo.error("must have a name that can be a file's"));
    }
    let (mut text, mut has_address) = (format!("# Written by berth, from `yum_repos`.\n[{id}]\n"), false);
    for (key, option) in sorted(repo)? {
        let key = key.trim().to_lowercase().replace('-', "_");
        has_address |= ["baseurl", "metalink", "mirrorlist"].contains(&key.as_str());
        let word = |item: &Field<'_>| match item.value().and_then(|value| value.bare_boolean()) {
            Some(flag) => Ok(u8::from(flag).to_string()),
            None => item.text_or("").map(String::from),
        };
        let words = option.one_or_more().iter().map(word).collect::<Result<Vec<_>>>()?;
        text += &format!("{key} = {}\n", words.join("\n").trim_end().replace('\n', "\n\t"));
    }
    if has_address { Ok(text + "\n") } else { Err(repo.error("needs a baseurl, a metalink or a mirrorlist")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::plan;

    const YAML: &str = "yum_repos:\n  my repo: {enabled: yes, baseurl: 'http://a/$releasever', gpgkey: [k1, k2], \
                        skip-if-unavailable: false}\n  lost: {name: x}";

    #[test]
    fn a_repository_is_written_once_and_one_with_no_address_is_reported() {
        let (planned, path) = (plan(MODULE, "amazon", YAML), "/etc/yum.repos.d/my-repo.repo");
        assert_eq!(
            planned.file(path, None).unwrap().split_once('\n').unwrap().1,
            "[my-repo]\nbaseurl = http://a/$releasever\nenabled = 1\ngpgkey = k1\n\tk2\nskip_if_unavailable = 0\n\n"
        );
        assert_eq!(planned.file(path, Some("mine")).unwrap(), "mine");
        assert!(matches!(&planned.notices[..], [notice] if notice.contains("yum_repos.lost")));
    }

    #[test]
    fn the_debian_family_passes_over_it() {
        let planned = plan(MODULE, "debian", YAML);
        assert!(planned.ops.is_empty() && planned.notices.is_empty());
    }
}
