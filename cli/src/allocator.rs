//! The allocator. It keeps freed memory, and looks at what to give back only while it is being used.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRIM_INTERVAL: Duration = Duration::from_secs(5);

/// With `all` unset, only memory that has been free for a while goes back.
#[expect(unsafe_code)]
fn give_back(all: bool) {
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    unsafe { libmimalloc_sys::mi_collect(all) }
}

/// Lets an idle process shrink.
pub async fn trim_now_and_then() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        give_back(false);
    }
}

/// Gives up speed for room, when the process nears its limit.
pub fn release_free_memory() {
    // A huge page is resident as a whole, however little of it is used.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(true).ok();
    give_back(true);
}
