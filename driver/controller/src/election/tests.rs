use polydra_test_support::{ApiServer, Reply};

use super::*;
use crate::testing::NAMESPACE;

fn instance(identity: &str, server: &ApiServer) -> Election {
    Election::new(server.client(NAMESPACE), identity.into())
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_while_the_leader_renews_and_follows_at_once_when_it_resigns() {
    let server = ApiServer::new();
    let (mut first, mut second) = (instance("a", &server), instance("b", &server));
    first.win().await;
    tokio::select! {
        () = first.hold() => panic!("the leader gave up"),
        () = second.win() => panic!("two lead"),
        () = sleep(Duration::from_secs(100)) => {}
    }
    second.resign().await;
    assert_eq!(server.list("leases")[0]["spec"]["holderIdentity"], "a");
    first.resign().await;
    timeout(INTERVAL, second.win()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_next_starts() {
    let server = ApiServer::new();
    let (mut first, mut second) = (instance("a", &server), instance("b", &server.replica()));
    first.win().await;
    server.hook(|_| Some(Reply::Hang));
    let start = Instant::now();
    let stopped = async {
        first.hold().await;
        start.elapsed().as_secs()
    };
    let started = async {
        second.win().await;
        start.elapsed().as_secs()
    };
    assert_eq!(tokio::join!(stopped, started), (10, 16));
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_starts_before_helm_has_made_the_lease_leaves_that_to_helm() {
    let server = ApiServer::new();
    let mut early = instance("a", &server);
    let install = async {
        sleep(Duration::from_secs(12)).await;
        assert!(server.list("leases").is_empty());
        let metadata = serde_json::json!({"name": NAME, "namespace": NAMESPACE});
        server.insert("leases", serde_json::json!({"metadata": metadata}));
    };
    let start = Instant::now();
    tokio::join!(early.win(), install);
    assert!(start.elapsed() <= Duration::from_secs(12) + INTERVAL);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_stays_away_for_a_moment_and_comes_back_as_helms() {
    let server = ApiServer::new();
    let labels = serde_json::json!({"app.kubernetes.io/managed-by": "Helm"});
    let metadata = serde_json::json!({"name": NAME, "namespace": NAMESPACE, "labels": labels});
    server.insert("leases", serde_json::json!({"metadata": metadata}));
    let (mut first, mut second) = (instance("a", &server), instance("b", &server));
    first.win().await;
    let leases = first.leases.clone();
    let delete = async {
        sleep(Duration::from_secs(5)).await;
        leases.delete(NAME, &Default::default()).await.unwrap();
        sleep(DELETION_GRACE).await;
        assert!(server.list("leases").is_empty());
        sleep(Duration::from_secs(60)).await;
    };
    tokio::select! {
        () = first.hold() => panic!("the leader gave up"),
        () = second.win() => panic!("two lead"),
        () = delete => {}
    }
    assert_eq!(server.list("leases")[0]["metadata"]["labels"], labels);
}
