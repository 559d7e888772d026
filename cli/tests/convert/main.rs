//! The commands that edit manifests, `polydra convert` and `polydra claim --into`, as their users
//! run them.

#![cfg(test)]

mod aliases;
mod bad_input;
mod class;
mod containers;
mod files;
mod forms;
mod hami;
mod into;
mod into_roles;
mod kserve;
mod leftovers;
mod names;
mod operators;
mod placement;
mod resources;
mod size;
mod text;
mod vendor_claims;
mod workloads;

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
/// The start of the container in [`asking`], with an image that the controller chooses.
const CHOSEN_IMAGE: &str = "name: c\n      image: BY-ACCELERATOR\n";
const EXAMPLE: &str = include_str!("../../../examples/old-manifests.yaml");

fn run(flags: &[&str], input: &[u8]) -> Output {
    polydra(&[&["convert"], flags].concat(), input)
}

fn polydra(args: &[&str], input: &[u8]) -> Output {
    let mut child = Command::new(env!("CARGO_BIN_EXE_polydra"))
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

struct Converted {
    text: String,
    messages: String,
    code: Option<i32>,
}

impl Converted {
    fn attempt(flags: &[&str], input: &str) -> Self {
        Self::of(run(flags, input.as_bytes()))
    }

    /// What `polydra claim training --into` makes of the input.
    fn claiming(flags: &[&str], input: &str) -> Self {
        let args = [&["claim", "training", "--offline", "--into=-"], flags].concat();
        Self::of(polydra(&args, input.as_bytes()))
    }

    fn of(Output { status, stdout, stderr }: Output) -> Self {
        let [text, messages] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { text, messages, code: status.code() }
    }

    /// Every document, with the items of a `List` in its place.
    fn objects(&self) -> Vec<Value> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&self.text).unwrap();
        let flatten = |object: Value| object["items"].as_array().cloned().unwrap_or(vec![object]);
        documents.into_iter().flat_map(flatten).collect()
    }

    fn templates(&self) -> Vec<Value> {
        self.objects()
            .into_iter()
            .filter(|object| object["kind"] == "ResourceClaimTemplate")
            .collect()
    }

    fn workload(&self) -> Value {
        self.objects().pop().unwrap()
    }

    /// What the template of this claim of the last Pod asks for.
    fn devices(&self, claim: &str) -> Value {
        let pod = self.workload();
        let claims = pod["spec"]["resourceClaims"].as_array().unwrap();
        let entry = claims.iter().find(|entry| entry["name"] == claim).unwrap();
        let name = &entry["resourceClaimTemplateName"];
        let template =
            self.templates().into_iter().find(|template| template["metadata"]["name"] == *name);
        template.unwrap()["spec"]["spec"]["devices"].clone()
    }

    fn request(&self, claim: &str) -> Value {
        self.devices(claim)["requests"][0]["exactly"].clone()
    }

    /// Those after the one for the resource's name, with `a` for the attributes.
    fn selectors(&self, claim: &str) -> Vec<String> {
        let request = self.request(claim);
        let all = request["selectors"].as_array().unwrap().iter().skip(1);
        all.map(|selector| selector["cel"]["expression"].as_str().unwrap())
            .map(|cel| cel.replace(r#"device.attributes["polydra.dev"]"#, "a"))
            .collect()
    }

    #[track_caller]
    fn assert_says(&self, part: &str) {
        assert!(self.messages.contains(part), "expected {part:?} in:\n{}", self.messages);
    }
}

/// Also checks that the result converts to itself.
#[track_caller]
fn convert(input: &str) -> Converted {
    let converted = Converted::attempt(&[], input);
    assert_eq!(converted.code, Some(0), "{}\n{input}", converted.messages);
    let again = Converted::attempt(&[], &converted.text);
    assert_eq!((&again.text, again.code), (&converted.text, Some(0)), "{}", again.messages);
    converted
}

#[track_caller]
fn assert_refused(input: &str, line: usize, reason: &str) {
    let converted = Converted::attempt(&[], input);
    assert_eq!((&*converted.text, converted.code), (input, Some(1)), "{}", converted.messages);
    converted.assert_says(&format!("<stdin>:{line}: error: "));
    converted.assert_says(reason);
}

#[track_caller]
fn claim_into(flags: &[&str], input: &str) -> Converted {
    let claimed = Converted::claiming(flags, input);
    assert_eq!(claimed.code, Some(0), "{}\n{input}", claimed.messages);
    claimed
}

#[track_caller]
fn assert_no_claim(flags: &[&str], input: &str, reason: &str) {
    let claimed = Converted::claiming(flags, input);
    assert_eq!((&*claimed.text, claimed.code), ("", Some(1)), "{}", claimed.messages);
    claimed.assert_says(reason);
}

/// The request of a claim of a Pod or a pod template, which must wait for its placement.
#[track_caller]
fn placed_request(pod: &Value, claim: &str) -> Value {
    assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "polydra.dev/placement"}]));
    let entry = json!({"name": claim, "resourceClaimTemplateName": "made-by-polydra-at-placement"});
    assert!(pod["spec"]["resourceClaims"].as_array().unwrap().contains(&entry), "{pod}");
    let request = &pod["metadata"]["annotations"][format!("request.polydra.dev/{claim}")];
    serde_json::from_str(request.as_str().unwrap()).unwrap()
}

/// A pod template with one container, `node`, that has these limits.
fn template(limits: &str) -> String {
    format!("{{spec: {{containers: [{{name: node, resources: {{limits: {{{limits}}}}}}}]}}}}")
}

/// A RayCluster whose one group of workers has these fields, and these limits on line 8.
fn ray(fields: &str, limits: &str) -> String {
    format!(
        "apiVersion: ray.io/v1\nkind: RayCluster\nmetadata: {{name: r}}\nspec:\n  \
         headGroupSpec: {{template: {}}}\n  workerGroupSpecs:\n  - groupName: cards\n    \
         template: {}\n    {fields}\n",
        template("cpu: 2"),
        template(limits),
    )
}

/// A Pod whose `spec` has these lines, which start at line 5.
fn pod(spec: &str) -> String {
    let spec: String = spec.trim_matches('\n').lines().map(|line| format!("  {line}\n")).collect();
    format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n{spec}")
}

/// A Pod with these limits on line 8, and then more of its `spec`.
fn asking(limits: &str, more: &str) -> String {
    pod(&format!("containers:\n  - name: c\n    resources:\n      limits: {{{limits}}}\n{more}"))
}

fn one_gpu(more: &str) -> String {
    asking("nvidia.com/gpu: 1", more)
}

fn toleration(key: &str) -> Value {
    json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})
}
