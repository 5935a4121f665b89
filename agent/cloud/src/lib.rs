//! User-data in cloud-init's formats, read and planned without I/O.
