//! Reads the XML of `nvidia-smi -q -x`, and infers what NVML knows and that file does not show.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::board::{Board, GpuInstance};

pub struct Log {
    pub version: String,
    pub boards: Vec<Board>,
}

pub fn parse(xml: &str) -> Result<Log> {
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options)
        .context("it is cut short, or is not XML")?;
    let root = document.root_element();
    ensure!(root.has_tag_name("nvidia_smi_log"), "its root element is not nvidia_smi_log");
    let version = text(root, "driver_version").context("it has no driver_version")?;
    ensure!(
        version.len() < 32
            && version.contains('.')
            && version.split('.').all(|part| part.parse::<u32>().is_ok()),
        "its driver_version, {version:.40}, is not a version"
    );
    let cuda = text(root, "cuda_version").and_then(|cuda| {
        let (major, minor) = cuda.split_once('.')?;
        Some(
            u32::from(major.parse::<u8>().ok()?) * 1000 + u32::from(minor.parse::<u8>().ok()?) * 10,
        )
    });
    let gpus: Vec<_> = children(root, "gpu").collect();
    ensure!(!gpus.is_empty(), "it lists no GPU");
    let (mut boards, mut minors) = (Vec::new(), BTreeSet::new());
    for (index, gpu) in (0..).zip(&gpus) {
        let mut board = board(*gpu, index, gpus.len()).with_context(|| format!("GPU {index}"))?;
        ensure!(minors.insert(board.minor), "two GPUs have minor number {}", board.minor);
        board.set("cuda-version", cuda);
        boards.push(board);
    }
    Ok(Log { version: version.into(), boards })
}

fn children<'a>(node: Node<'a, 'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

fn element<'a>(node: Node<'a, 'a>, path: &'a str) -> Option<Node<'a, 'a>> {
    path.split('/').try_fold(node, |parent, tag| children(parent, tag).next())
}

/// `None` also for a value that the driver does not have.
fn text<'a>(node: Node<'a, 'a>, path: &'a str) -> Option<&'a str> {
    Some(element(node, path)?.text()?.trim())
        .filter(|text| !["", "N/A", "Not Supported"].contains(text))
}

/// Without its unit. `None` for words such as `Insufficient Permissions`.
fn number<T: std::str::FromStr>(node: Node, path: &str) -> Option<T> {
    text(node, path)?.split(' ').next()?.parse().ok()
}

/// NVML's number for a word, which is its place among `words`.
fn choice(node: Node, path: &str, words: &[&str]) -> Option<usize> {
    let word = text(node, path)?;
    words.iter().position(|listed| listed.eq_ignore_ascii_case(word))
}

fn board(gpu: Node, index: u32, gpu_count: usize) -> Result<Board> {
    let bus_id = text(gpu, "pci/pci_bus_id").or(gpu.attribute("id"));
    // People blank this out, and then the architecture must do.
    let pci_id = text(gpu, "pci/pci_device_id")
        .and_then(|id| u32::from_str_radix(id.trim_start_matches("0x"), 16).ok());
    let device_id = (pci_id.unwrap_or(0) >> 16) as u16;
    let mut board = Board {
        bus_id: bus_id.context("it has no pci_bus_id")?.parse()?,
        uuid: text(gpu, "uuid").context("it has no uuid")?.into(),
        minor: number(gpu, "minor_number").unwrap_or(index),
        device_id,
        product: text(gpu, "product_name").context("it has no product_name")?.into(),
        memory_mib: number(gpu, "fb_memory_usage/total").unwrap_or(0),
        capability: capability(device_id, text(gpu, "product_architecture"))
            .context("neither its pci_device_id nor its product_architecture is known")?,
        ecc: text(gpu, "ecc_mode/current_ecc") == Some("Enabled"),
        ..Board::default()
    };
    board.set("vbios", text(gpu, "vbios_version"));
    let modes = ["None", "Pass-Through", "VGPU", "Host VGPU", "Host VSGA"];
    board.set("virtualization", choice(gpu, "gpu_virtualization_mode/virtualization_mode", &modes));
    let modes = ["Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process"];
    board.set("compute-mode", choice(gpu, "compute_mode", &modes));
    set_health(&mut board, gpu);
    set_fabric(&mut board, gpu);
    // The file shows no links. A GPU with a fabric has switches, and we assume them for a board of
    // SXM modules.
    if text(gpu, "fabric/state").is_some() {
        board.nvlinks = 18;
    } else if board.product.contains("SXM") && gpu_count > 1 {
        board.nvlinks = 6;
    }
    if let Some(mode) = text(gpu, "mig_mode/current_mig") {
        let is_pending = text(gpu, "mig_mode/pending_mig") == Some("Enabled");
        let instances = instances(&board, gpu)?;
        board.assume_profiles(mode == "Enabled", is_pending, instances);
    }
    Ok(board)
}

/// The file has no compute capability, and each chip has a range of IDs.
fn capability(device_id: u16, architecture: Option<&str>) -> Option<(u8, u8)> {
    Some(match (device_id, architecture.unwrap_or_default()) {
        (0x102d, _) => (3, 7),
        (0x15f0..=0x15ff, _) => (6, 0),
        (0x2080..=0x20ff, _) => (8, 0),
        (0x3180..=0x31ff, _) => (10, 3),
        (0x2e00..=0x2e7f, _) => (12, 1),
        (0x2b80..=0x2fff, _) => (12, 0),
        (0x0fc0..=0x12ff, _) | (_, "Kepler") => (3, 5),
        (0x1340..=0x17ff, _) | (_, "Maxwell") => (5, 2),
        (0x1b00..=0x1d7f, _) | (_, "Pascal") => (6, 1),
        (0x1d80..=0x1dff, _) | (_, "Volta") => (7, 0),
        (0x1e00..=0x1fff | 0x2180..=0x21ff, _) | (_, "Turing") => (7, 5),
        (0x2200..=0x22ff | 0x2400..=0x25ff, _) | (_, "Ampere") => (8, 6),
        (_, "Ada Lovelace") => (8, 9),
        (_, "Hopper") => (9, 0),
        (_, "Blackwell") => (10, 0),
        _ => return None,
    })
}

fn set_health(board: &mut Board, gpu: Node) {
    let is_yes = |path| (text(gpu, path) == Some("Yes")).then_some(1);
    let counters = element(gpu, "ecc_errors/volatile").into_iter().flat_map(|all| all.children());
    let uncorrected = counters
        .filter(|counter| counter.tag_name().name().contains("uncorrectable"))
        .filter_map(|counter| counter.text()?.trim().parse().ok());
    // Before Turing the errors are counted by their bits.
    let double_bit = number(gpu, "ecc_errors/volatile/double_bit/total");
    board.set("ecc", uncorrected.chain(double_bit).reduce(u64::saturating_add));
    board.set("remap-pending", is_yes("remapped_rows/remapped_row_pending"));
    board.set("remap-failed", is_yes("remapped_rows/remapped_row_failure"));
    board.set(
        "retirement-pending",
        is_yes("retired_pages/pending_retirement").or(is_yes("retired_pages/pending_blacklist")),
    );
    let actions = [
        "None",
        "Reset",
        "Reboot",
        "Drain P2P",
        "Drain and Reset",
        "Recover IMEX Domain",
        "Bus Reset",
        "System Reboot",
    ];
    // An action with another name is still one.
    let action = text(gpu, "gpu_recovery_action")
        .map(|_| choice(gpu, "gpu_recovery_action", &actions).unwrap_or(1));
    board.set("recovery-action", action);
}

fn set_fabric(board: &mut Board, gpu: Node) {
    let states = ["N/A", "Not Started", "In Progress", "Completed"];
    board.set("fabric-state", choice(gpu, "fabric/state", &states).or(Some(0)));
    let status = element(gpu, "fabric/status").and_then(|status| status.text());
    board.set(
        "fabric-status",
        status.map(|status| match status.trim() {
            "Success" | "N/A" => 0,
            "Not Supported" => 3,
            "Insufficient Resources" => 23,
            _ => 999,
        }),
    );
    let cluster =
        text(gpu, "fabric/clusterUuid").filter(|uuid| uuid.contains(|c| !"0-".contains(c)));
    board.set("cluster", cluster);
    board.set("clique", cluster.and(number::<u32>(gpu, "fabric/cliqueId")));
    let Some(health) = element(gpu, "fabric/health") else { return };
    let summaries = ["N/A", "Healthy", "Unhealthy", "Limited Capacity"];
    board.set("fabric-summary", choice(health, "summary", &summaries));
    let flag = |tag| choice(health, tag, &["N/A", "True", "False"]).unwrap_or(0);
    let configuration = text(health, "incorrect_configuration")
        .map_or(0, |mistake| if mistake == "None" { 1 } else { 2 });
    let mask = choice(health, "bandwidth", &["N/A", "Degraded", "Full"]).unwrap_or(0)
        | flag("route_recovery_in_progress") << 2
        | flag("route_unhealthy") << 4
        | flag("access_timeout_recovery") << 6
        | configuration << 8;
    board.set("fabric-health", Some(mask));
}

/// The file names no profile, so each follows from the instance's memory and multiprocessors.
fn instances(board: &Board, gpu: Node) -> Result<Vec<GpuInstance>> {
    let mut by_id = BTreeMap::<u32, Vec<_>>::new();
    for device in
        element(gpu, "mig_devices").into_iter().flat_map(|all| children(all, "mig_device"))
    {
        let need = |path| {
            number::<u32>(device, path).with_context(|| format!("a MIG device has no {path}"))
        };
        let multiprocessors = u64::from(need("device_attributes/shared/multiprocessor_count")?);
        let compute = (need("compute_instance_id")?, multiprocessors, device);
        by_id.entry(need("gpu_instance_id")?).or_default().push(compute);
    }
    let instance = |(id, computes): (u32, Vec<(u32, u64, Node)>)| {
        let (_, _, first) = *computes.first().context("an instance has no MIG device")?;
        let memory_mib = number::<u32>(first, "fb_memory_usage/total")
            .context("a MIG device has no memory size")?
            .into();
        let multiprocessors = computes.iter().map(|(_, count, _)| count).sum::<u64>().max(1);
        let has_media = number(first, "device_attributes/shared/ofa_count").unwrap_or(0) > 0;
        let (slices, profile) = profile(board, memory_mib, multiprocessors, has_media);
        let share =
            |count: u64| ((count * slices + multiprocessors / 2) / multiprocessors).max(1) as u32;
        let compute = computes.iter().map(|(id, count, _)| (*id, share(*count))).collect();
        Ok(GpuInstance { id, profile, start: None, memory_mib, compute })
    };
    by_id.into_iter().map(instance).collect()
}

/// Its compute slices and its name.
fn profile(board: &Board, memory_mib: u64, multiprocessors: u64, has_media: bool) -> (u64, String) {
    let eighths = (memory_mib * 8).div_ceil(board.memory_mib.max(1)).clamp(1, 8);
    // The fewest multiprocessors that two slices have, and that four have.
    let (two, four) = match board.capability {
        (8, _) => (28, 56),
        (9, _) => (28, 62),
        _ => (36, 72),
    };
    let has_four_slices = board.product.ends_with("A30") || board.capability.0 == 12;
    let slices = match eighths {
        _ if has_four_slices => eighths.div_ceil(2),
        1 => 1,
        2 => 1 + u64::from(multiprocessors >= two),
        3 | 4 => 3 + u64::from(multiprocessors >= four),
        _ => 7,
    };
    let gb = (board.memory_mib.div_ceil(1024) * eighths + 4) / 8;
    let suffix = if has_media && slices == 1 { "+me" } else { "" };
    (slices, format!("{slices}g.{gb}gb{suffix}"))
}
