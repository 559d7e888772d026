//! Reaching the API server through a proxy, and lists whose token expires.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use super::*;
use crate::fleets::mixed;

/// A fake API server, and an HTTP proxy on loopback that leads only there.
struct Proxied {
    cluster: Cluster,
    port: u16,
    proxy: String,
    /// The head of each request that the proxy has had.
    requests: Receiver<String>,
}

impl Proxied {
    fn start() -> Self {
        let cluster = Cluster::new(mixed());
        let port = cluster.server.url().rsplit(':').next().unwrap().parse().unwrap();
        let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let proxy = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                sender.send(head.join("\n").to_lowercase()).ok();
                let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (mut from, mut to) in [(client, server), back] {
                    std::thread::spawn(move || std::io::copy(&mut from, &mut to).ok());
                }
            }
        });
        Self { cluster, port, proxy, requests }
    }

    /// Lists the devices, and returns what the proxy saw of that. Loopback is never proxied, so the
    /// kubeconfig names the server by `0.0.0.0`, which leads to loopback too.
    #[track_caller]
    fn devices(&self, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> String {
        let server = format!("http://0.0.0.0:{}", self.port);
        let config = json!({
            "clusters": [{"name": "mock", "cluster": {"server": server, "proxy-url": proxy_url}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "current-context": "mock",
        });
        std::fs::write(&self.cluster.kubeconfig, config.to_string()).unwrap();
        let shown = outcome(self.cluster.polydra("devices").envs(variables.iter().copied()));
        assert!(shown.contains("team/train"), "{shown}");
        self.requests.try_iter().collect()
    }
}

#[test]
fn the_environments_proxy_is_used_with_its_password() {
    let mock = Proxied::start();
    let seen = mock.devices(None, &[("HTTP_PROXY", &format!("http://ann:pw@{}", mock.proxy))]);
    assert!(seen.starts_with(&format!("connect 0.0.0.0:{} ", mock.port)), "{seen}");
    assert!(seen.contains(&"Proxy-Authorization: Basic YW5uOnB3".to_lowercase()), "{seen}");
}

#[test]
fn no_proxy_exempts_the_server_even_among_entries_that_mean_nothing() {
    let mock = Proxied::start();
    let devices = |no_proxy| {
        let proxy = mock.proxy.as_str();
        mock.devices(None, &[("HTTP_PROXY", proxy), ("HTTPS_PROXY", proxy), ("no_proxy", no_proxy)])
    };
    assert_eq!(devices(",<local>, 192.0.2.0/33,0.0.0.0/8,"), "");
    assert_ne!(devices("other.example,"), "");
}

#[test]
fn the_kubeconfigs_proxy_url_outweighs_no_proxy() {
    let mock = Proxied::start();
    assert_ne!(mock.devices(Some(&format!("http://{}", mock.proxy)), &[("NO_PROXY", "*")]), "");
}

#[test]
fn a_list_whose_token_has_expired_starts_again_but_not_for_ever() {
    let devices = |expiries: usize| {
        outcome(&mut Cluster::new(World { expiries, ..mixed() }).polydra("devices"))
    };
    assert_eq!(devices(2), devices(0));
    assert!(devices(usize::MAX).contains("cannot list nodes: error 410"));
}
