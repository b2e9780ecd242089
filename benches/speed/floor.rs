//! The floor: `posix_spawn` and `wait`, with no scheduler.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

/// Runs `args` `count` times, `slots` at once. `args[0]` is a path.
pub fn run(args: &[&str], count: usize, slots: usize) {
    let args: Vec<CString> = args.iter().map(|&arg| CString::new(arg).unwrap()).collect();
    // The environment that the other contenders' tasks get.
    let env = std::env::vars_os().filter(|(name, _)| name != "LD_LIBRARY_PATH");
    let env: Vec<CString> =
        env.map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')).unwrap()).collect();
    let pointers = |texts: &[CString]| -> Vec<*mut libc::c_char> {
        texts.iter().map(|text| text.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
    };
    let (argv, envp, none) = (pointers(&args), pointers(&env), std::ptr::null::<()>());
    let (mut left, mut running) = (count, Vec::new());
    while left > 0 || !running.is_empty() {
        if left > 0 && running.len() < slots {
            let mut pid = 0;
            // SAFETY: both arrays end in null and point into strings that outlive the call.
            let error =
                unsafe { libc::posix_spawn(&mut pid, argv[0], none.cast(), none.cast(), argv.as_ptr(), envp.as_ptr()) };
            assert_eq!(error, 0, "cannot start {:?}", args[0]);
            running.push(pid);
            left -= 1;
        } else {
            let mut status = 0;
            // SAFETY: it writes only to `status`.
            let pid = unsafe { libc::wait(&mut status) };
            assert!(running.contains(&pid) && status == 0, "process {pid} ended with status {status}");
            running.retain(|&other| other != pid);
        }
    }
}
