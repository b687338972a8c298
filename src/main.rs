/// Each stage has threads of its own. The system's allocator keeps what each has freed apart, so
/// that memory would grow with every stage and core.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { fimbria_pipeline::engine::set_variables() };
    fimbria::cli::main()
}
