fn main() -> std::process::ExitCode {
    sconce::Sconce::new().run(std::env::args_os())
}
