//! The modules, in the order in which they run.

pub mod apt;
pub mod berth;
pub mod ca_certs;
pub mod commands;
pub mod coreos;
pub mod disk_setup;
pub mod final_message;
pub mod growpart;
pub mod hostname;
pub mod locale;
pub mod mounts;
pub mod ntp;
pub mod packages;
pub mod passwords;
pub mod phone_home;
pub mod power_state;
pub mod scripts;
pub mod ssh;
pub mod timezone;
pub mod users;
pub mod write_files;
pub mod yum_repos;

use crate::module::Module;

pub const ALL: &[Module] = &[
    hostname::EARLY,
    scripts::SAVE,
    scripts::BOOTHOOKS,
    commands::BOOTCMD,
    write_files::MODULE,
    growpart::GROWPART,
    growpart::RESIZEFS,
    disk_setup::MODULE,
    mounts::MODULE,
    hostname::SET,
    hostname::UPDATE,
    hostname::HOSTS,
    ca_certs::MODULE,
    users::MODULE,
    users::CONTAINER_LINUX,
    ssh::MODULE,
    passwords::MODULE,
    berth::CLAIM,
    locale::MODULE,
    apt::MODULE,
    yum_repos::MODULE,
    ntp::MODULE,
    timezone::MODULE,
    commands::RUNCMD,
    packages::MODULE,
    write_files::WAITING,
    write_files::DEFERRED,
    scripts::VENDOR,
    scripts::PER_ONCE,
    scripts::PER_BOOT,
    scripts::PER_INSTANCE,
    scripts::USER,
    ssh::FINGERPRINTS,
    ssh::TO_CONSOLE,
    phone_home::MODULE,
    final_message::MODULE,
    power_state::MODULE,
    coreos::MODULE,
    berth::CONCLUDE,
];
