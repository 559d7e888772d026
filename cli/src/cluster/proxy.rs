//! Which proxy leads to the API server, by kubectl's rules.

use std::net::IpAddr;

use anyhow::{Context, Result};
use http::Uri;
use http::uri::Authority;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::Kubeconfig;

const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// The `proxy-url` of the context's cluster.
pub fn in_kubeconfig(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

/// The kubeconfig's proxy always applies. The environment's applies unless `NO_PROXY` or loopback
/// exempts the server.
pub fn choose(
    in_kubeconfig: Option<String>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    let first_set = |names: [&str; 2]| {
        names.into_iter().find_map(|name| variable(name).filter(|value| !value.is_empty()))
    };
    let from_environment = match server.scheme_str() {
        Some("http") => first_set(["HTTP_PROXY", "http_proxy"]),
        _ => first_set(["HTTPS_PROXY", "https_proxy"]),
    };
    let is_exempt =
        is_loopback(server) || is_listed(server, &first_set(NO_PROXY).unwrap_or_default());
    let Some(url) = in_kubeconfig.or(from_environment.filter(|_| !is_exempt)) else {
        return Ok(None);
    };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    // The URL may hold a password, so the error does not quote it.
    url.parse().map(Some).context("the proxy's address is not a URL")
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Whether `NO_PROXY` lists the server. hyper's matcher knows domains, addresses and ranges.
/// kubectl also takes a leading `*.`, a port and a lone `*`, so those are handled here.
fn is_listed(server: &Uri, no_proxy: &str) -> bool {
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    let entries = no_proxy.split(',').map(str::trim);
    let hosts = entries.clone().map(|entry| {
        entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']'])
    });
    // The matcher is asked only whether it would intercept, so any proxy will do.
    let matcher = Matcher::builder().all("proxy").no(Vec::from_iter(hosts).join(",")).build();
    entries.into_iter().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}

/// Drops the entries of `NO_PROXY` that name no host, such as the empty one after a final comma.
/// kubectl passes over them, but kube refuses to load a kubeconfig at all.
///
/// # Safety
///
/// It changes the environment, so the process must have no other thread.
#[allow(unsafe_code)]
pub unsafe fn drop_unreadable_exemptions() {
    let is_readable = |entry: &&str| match entry.split_once('/') {
        Some((address, bits)) => match (address.parse(), bits.parse::<u8>()) {
            (Ok(IpAddr::V4(_)), Ok(bits)) => bits <= 32,
            (Ok(IpAddr::V6(_)), Ok(bits)) => bits <= 128,
            _ => false,
        },
        None => entry.parse::<IpAddr>().is_ok() || entry.parse::<Authority>().is_ok(),
    };
    for name in NO_PROXY {
        let Ok(list) = std::env::var(name) else { continue };
        let entries = Vec::from_iter(list.split(',').map(str::trim).filter(is_readable));
        // SAFETY: The caller has promised that no other thread exists.
        unsafe { std::env::set_var(name, entries.join(",")) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| {
            variables.iter().find_map(|&(key, value)| (key == name).then(|| value.into()))
        };
        choose(None, &server.parse().unwrap(), variable).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn the_servers_scheme_picks_the_variable_and_loopback_needs_no_proxy() {
        let both = [("https_proxy", "socks5://secure:1080"), ("HTTP_PROXY", "plain:3128")];
        assert_eq!(chosen("https://api.example", &both).unwrap(), "socks5://secure:1080/");
        assert_eq!(chosen("http://api.example", &both).unwrap(), "http://plain:3128/");
        assert_eq!(chosen("https://api.example", &both[1..]), None);
        for server in ["https://localhost:6443", "https://127.0.0.2", "https://[::1]:6443"] {
            assert_eq!(chosen(server, &both), None, "{server}");
        }
    }

    #[test]
    fn no_proxy_takes_the_forms_that_kubectl_takes() {
        let (name, address) = ("https://api.corp.example:6443", "https://192.0.2.7");
        for (server, no_proxy, is_direct) in [
            (name, "corp.example", true),
            (name, "other, .corp.example", true),
            (name, "*.corp.example", true),
            (name, "API.corp.example:6443", true),
            (name, "api.corp.example:443", false),
            (name, "orp.example", false),
            (name, "", false),
            (address, "other,*", true),
            (address, "192.0.2.0/24", true),
            (address, "192.0.2.7:443", true),
            (address, "192.0.3.0/24", false),
            ("https://[2001:db8::1]", "[2001:db8::1]:443", true),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "proxy:3128"), ("NO_PROXY", no_proxy)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} with {no_proxy:?}");
        }
    }
}
