fn main() -> std::process::ExitCode {
    fimbria::cli::main()
}
