//! Generates the gRPC code from `contracts/`. `protox` parses them, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=contracts");
    let files = [
        "cri.proto",
        "device_plugin.proto",
        "dra_v1.proto",
        "dra_v1beta1.proto",
        "health_v1.proto",
        "health_v1alpha1.proto",
        "pod_resources.proto",
        "registration.proto",
    ];
    tonic_prost_build::configure().compile_fds(protox::compile(files, ["contracts"])?)?;
    Ok(())
}
