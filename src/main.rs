fn main() -> std::process::ExitCode {
    gpudeck::cli::main()
}
