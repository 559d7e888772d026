//! Every family on every simulated host, with its files damaged.

#![cfg(test)]

mod agent;
mod damage;
mod faults;
mod limits;
mod properties;
mod valid;

use std::process::ExitCode;

const TESTS: &[(&str, fn())] = &[
    ("properties::a_damaged_device_costs_no_other", properties::a_damaged_device_costs_no_other),
    ("properties::any_host_gives_valid_devices", properties::any_host_gives_valid_devices),
    ("properties::a_board_list_gives_only_its_own_files", properties::board_lists),
    ("properties::a_damaged_library_gets_a_plain_name", properties::libraries),
    ("faults::a_virtual_function_with_one_link_is_offered_once", faults::virtual_function),
    ("limits::a_board_list_past_a_limit_is_refused", limits::board_lists),
    ("limits::a_pattern_that_matches_too_much_is_refused", limits::patterns),
    ("limits::an_endless_fact_is_cut", limits::facts),
];

fn main() -> ExitCode {
    if let Some(code) = polydra_families::run_as_child() {
        return code;
    }
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let mut code = ExitCode::SUCCESS;
    for (name, test) in TESTS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            let has_passed = std::panic::catch_unwind(test).is_ok();
            println!("test {name} ... {}", if has_passed { "ok" } else { "FAILED" });
            code = if has_passed { code } else { ExitCode::FAILURE };
        }
    }
    code
}
