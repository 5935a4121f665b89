//! Name resolution for statically linked binaries.

/// Keeps glibc to the resolvers that are linked in. Otherwise it follows the host's `nsswitch.conf` and
/// loads modules built for another libc, which can crash. Call it before any thread starts.
pub fn use_builtin_resolvers() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[allow(unsafe_code)]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")] {
            // SAFETY: both pointers are to static, NUL-terminated strings, which glibc only reads.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
