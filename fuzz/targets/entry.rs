//! What libFuzzer calls. The target that includes this defines `run`.

use std::sync::Once;
use std::{panic, process, slice};

/// # Safety
/// `data` points to `length` bytes.
#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
pub unsafe extern "C" fn test_one_input(data: *const u8, length: usize) -> i32 {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        // The reader catches a library's panic, by design. It must not hide one of our own that way.
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            if !panic.location().is_some_and(|place| place.file().contains("/registry/")) {
                process::abort();
            }
        }));
    });
    // SAFETY: the caller promises it.
    crate::run(if length == 0 { &[] } else { unsafe { slice::from_raw_parts(data, length) } });
    0
}
