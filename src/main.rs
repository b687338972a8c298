fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started yet.
    unsafe { fimbria::engine::disable_telemetry() };
    fimbria::cli::main()
}
