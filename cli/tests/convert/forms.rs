//! The same manifests in other forms give the same result.

use crate::*;

fn example() -> Vec<Value> {
    serde_saphyr::from_multiple(EXAMPLE).unwrap()
}

#[test]
fn line_ends_are_kept() {
    let expected = convert(EXAMPLE).text;
    let crlf = |text: &str| text.replace('\n', "\r\n");
    assert_eq!(convert(&crlf(EXAMPLE)).text, crlf(&expected));
    assert_eq!(convert(EXAMPLE.trim_end()).text, expected.trim_end());
    assert_eq!(convert(crlf(EXAMPLE).trim_end()).text, crlf(&expected).trim_end());
}

#[test]
fn a_marked_file_in_any_encoding_comes_out_as_plain_utf8() {
    let input = format!("\u{feff}{EXAMPLE}# größe 🚀\n");
    let expected = format!("{}# größe 🚀\n", convert(EXAMPLE).text);
    let encoders: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encoders {
        assert_eq!(run(&[], &encode(&input)).stdout, expected.as_bytes());
    }
}

#[test]
fn a_list_takes_its_templates_in() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": example()});
    let pretty = serde_json::to_string_pretty(&list).unwrap();
    let expected = convert(EXAMPLE).objects();
    let yaml = convert(&serde_saphyr::to_string(&list).unwrap());
    assert_eq!((yaml.objects(), yaml.text.contains("---")), (expected.clone(), false));
    for json in [list.to_string(), pretty.replace("  ", "\t"), pretty.replace('\n', "\r\n"), pretty]
    {
        let text = convert(&json).text;
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["items"], json!(expected));
        for mark in ["\n", "\r", "\t", "\n  "] {
            assert_eq!(text.contains(mark), json.contains(mark), "{mark:?} in {text}");
        }
    }
}

#[test]
fn one_json_object_becomes_a_list() {
    let input = r#"{
  "kind": "Pod",
  "metadata": {"name": "p", "annotations": {"a": "\ud83d\ude80\/"}},
  "spec": {
    "tolerations": [{"operator": "Exists"}],
    "containers": [
      {
        "resources": {
          "limits": {"nvidia.com/gpu": 1}
        }
      }
    ]
  }
}
"#;
    let converted = convert(input);
    let list: Value = serde_json::from_str(&converted.text).unwrap();
    assert_eq!((&list["kind"], &list["apiVersion"]), (&json!("List"), &json!("v1")));
    let edited = r#"
    {
      "kind": "Pod",
      "metadata": {"name": "p", "annotations": {"a": "\ud83d\ude80\/"}},
      "spec": {
        "tolerations": [{"operator": "Exists"}],
        "containers": [
          {
            "resources": {
              "claims": [
                {
                  "name": "gpu"
                }
              ]
            }
          }
        ],
        "resourceClaims": [
"#;
    assert!(converted.text.contains(edited), "{}", converted.text);
}

#[test]
fn a_stream_of_json_values_stays_one() {
    let input: String = example().iter().map(|object| format!("{object}\n")).collect();
    let text = convert(&input).text;
    let lists = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let objects: Vec<_> =
        lists.flat_map(|list| list["items"].as_array().unwrap().clone()).collect();
    assert_eq!(objects, convert(EXAMPLE).objects());
}

#[test]
fn documents_may_be_marked_in_any_way() {
    let expected = convert(EXAMPLE).objects();
    for input in [
        format!("---\n{EXAMPLE}---\n"),
        format!("%YAML 1.1\n---\n{EXAMPLE}...\n"),
        EXAMPLE.replace("---\n", "--- # next\n"),
        EXAMPLE.replace("---\n", "...\n---\n# none\n---  \n"),
        example().iter().map(|object| format!("--- {object}\n")).collect(),
    ] {
        assert_eq!(convert(&input).objects(), expected, "{input}");
    }
}

#[test]
fn the_beta_versions_differ_only_in_shape() {
    let input = asking("aws.amazon.com/neuron: 4", "");
    let mut expected = convert(&input).objects();
    expected[0]["apiVersion"] = json!("resource.k8s.io/v1beta2");
    assert_eq!(Converted::attempt(&["--api-version=v1beta2"], &input).objects(), expected);

    expected[0]["apiVersion"] = json!("resource.k8s.io/v1beta1");
    let request = &mut expected[0]["spec"]["spec"]["devices"]["requests"][0];
    *request = request["exactly"].take();
    request["name"] = json!("neuron");
    assert_eq!(Converted::attempt(&["--api-version=v1beta1"], &input).objects(), expected);
}
