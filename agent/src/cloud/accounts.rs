//! Users, groups and passwords, through the distribution's own tools.

use std::{fs::File, io::Read};

use berth_cloud::{
    modules::{
        passwords::SetPassword,
        users::{AccountOp, Password, User},
    },
    op::Program,
};

use super::{host::Host, log::to_console, passwd};
use crate::problem::{Context, Problem, Result};

const RANDOM_LENGTH: usize = 20;
/// The highest id that the distributions keep for their own groups.
const LAST_SYSTEM_ID: u32 = 999;

pub async fn execute(host: &Host, op: &AccountOp) -> Result<()> {
    match op {
        AccountOp::Group(name) if passwd::group_id(name)?.is_some() => {
            host.warn(format_args!("the group {name} exists already"));
        }
        AccountOp::Group(name) => {
            run(host, ["groupadd", "--", name]).await.unwrap_or_else(|problem| host.warn(problem))
        }
        AccountOp::Join { group, user } if passwd::user(user)?.is_none() => {
            host.warn(format_args!("there is no user {user} to put in the group {group}"));
        }
        AccountOp::Join { group, user } => run(host, ["usermod", "--append", "--groups", group, "--", user]).await?,
        AccountOp::User(user) => add_user(host, user).await?,
    }
    Ok(())
}

pub async fn set_password(host: &Host, SetPassword { user, password, expire }: &SetPassword) -> Result<()> {
    change_password(host, user, password).await?;
    if *expire { run(host, ["passwd", "--expire", "--", user]).await } else { Ok(()) }
}

async fn add_user(host: &Host, user: &User) -> Result<()> {
    let name = user.name.as_str();
    let is_new = passwd::user(name)?.is_none();
    if is_new {
        create(host, user).await?;
    } else if user.first_hash.is_some() && user.password.is_none() && !host.facts.container_linux {
        host.warn(format_args!("`passwd` is only for new users, and {name} exists: use `hashed_passwd`"));
    }
    let first = user.first_hash.clone().filter(|_| is_new || host.facts.container_linux).map(Password::Hash);
    let given = user.password.clone().or(first);
    let is_blank = matches!(&given, Some(Password::Hash(text) | Password::Text(text)) if text.is_empty());
    if let Some(password) = given.filter(|_| !is_blank) {
        change_password(host, name, &password).await?;
    }
    let hash = passwd::hash(name)?.unwrap_or_default();
    match (user.is_locked, hash.strip_prefix('!')) {
        (true, Some(_)) | (false, None) => Ok(()),
        (true, None) if host.facts.container_linux && !is_new => Ok(()),
        (true, None) => run(host, ["usermod", "--lock", "--", name]).await,
        (false, Some(rest)) if !rest.trim_start_matches('!').is_empty() => {
            run(host, ["usermod", "--unlock", "--", name]).await
        }
        (false, Some(_)) if is_blank => run(host, ["passwd", "--delete", "--", name]).await,
        (false, Some(_)) => {
            host.warn(format_args!("{name} stays locked despite `lock_passwd: false`, because it has no password"));
            Ok(())
        }
    }
}

async fn create(host: &Host, user: &User) -> Result<()> {
    for group in &user.groups {
        if passwd::group_id(group)?.is_none() {
            run(host, ["groupadd", "--", group]).await?;
        }
    }
    // A system group of the same name, such as `admin`, may carry rights that no one asked for.
    let joins_own = user.has_own_group && passwd::group_id(&user.name)?.is_some_and(|id| id > LAST_SYSTEM_ID);
    let own_group = ["--gid", &user.name].into_iter().filter(|_| joins_own);
    let options = user.options.iter().map(String::as_str).chain(own_group);
    run(host, ["useradd"].into_iter().chain(options).chain(["--", &user.name])).await
}

/// Through standard input: a command line is there for every user to read.
async fn change_password(host: &Host, user: &str, password: &Password) -> Result<()> {
    let (words, text) = match password {
        Password::Hash(hash) => (&["chpasswd", "--encrypted"][..], hash.clone()),
        Password::Text(text) => (&["chpasswd"][..], text.clone()),
        Password::Random => (&["chpasswd"][..], random()?),
    };
    let chpasswd = Program::new(words.iter().copied()).input(format!("{user}:{text}\n"));
    let outcome = host.read(&chpasswd).await.map_err(|problem| {
        // It quotes a hash that it refuses.
        if text.is_empty() { problem } else { Problem::fatal(problem.cause.replace(&text, "...")) }
    });
    outcome.context(format!("setting the password of {user}"))?;
    if *password == Password::Random && !to_console(&format!("Set the following 'random' passwords\n{user}:{text}\n")) {
        host.warn(format_args!("there is no console on which to show the password of {user}"));
    }
    Ok(())
}

/// With every class of character, as password policies demand.
fn random() -> Result<String> {
    let classes = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_punctuation];
    let mut noise = [0; 256];
    loop {
        File::open("/dev/urandom")?.read_exact(&mut noise)?;
        let password: Vec<_> = noise.into_iter().filter(u8::is_ascii_graphic).take(RANDOM_LENGTH).collect();
        if password.len() == RANDOM_LENGTH && classes.iter().all(|class| password.iter().any(class)) {
            return Ok(String::from_utf8(password)?);
        }
    }
}

async fn run<'a>(host: &Host, words: impl IntoIterator<Item = &'a str>) -> Result<()> {
    host.read(&Program::new(words)).await.map(drop)
}
