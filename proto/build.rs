//! Compiles the wire messages with `protox`, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=volley.proto");
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .type_attribute("AttemptId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(["volley.proto"], ["."])?)?;
    Ok(())
}
