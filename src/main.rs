#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept for reuse. With the default of a second, a filling backlog takes a
/// fifth more memory. With 10 ms, page faults take a fifth of the time to fill it.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 100;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    stompede::run()
}
