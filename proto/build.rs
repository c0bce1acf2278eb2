//! Compiles the wire messages with `protox`, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["volley.proto", "client.proto"];
    for file in files {
        println!("cargo:rerun-if-changed={file}");
    }
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .type_attribute("AttemptId", "#[derive(PartialOrd, Ord)]")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
