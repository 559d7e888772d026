//! The limits of docs/limits.md on an image.

use super::*;

#[test]
fn a_file_past_its_size_is_refused_and_kept() {
    for (path, mib) in [("/etc/ld.so.cache", 16), ("/etc/ld.so.conf.d/00-polydra.conf", 1)] {
        let bundle = Bundle::new();
        let file = bundle.path(&format!("rootfs{path}"));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::File::create(&file).unwrap().set_len(1 << 40).unwrap();
        assert_refusal(&bundle.run(), &format!("the image's {path}: it is larger than {mib} MiB"));
        assert_eq!(file.metadata().unwrap().len(), 1 << 40);
    }
}

#[test]
fn too_many_libraries_are_refused() {
    let bundle = Bundle::new();
    let count = 65_537_u32;
    let mut cache = [&b"glibc-ld.so.cache1.1"[..], &count.to_ne_bytes()].concat();
    cache.resize(48 + 24 * count as usize, 0);
    fs::write(bundle.path("rootfs/etc/ld.so.cache"), cache).unwrap();
    assert_refusal(&bundle.run(), "the image's /etc/ld.so.cache has more than 65536 entries");

    let bundle = Bundle::new();
    fs::create_dir_all(bundle.path("rootfs/opt/compat")).unwrap();
    for name in 0..=4096 {
        let name = bundle.path(&format!("rootfs/opt/compat/{name}"));
        fs::hard_link(bundle.path("config.json"), name).unwrap();
    }
    assert_refusal(&bundle.run(), "the image's /opt/compat has more than 4096 entries");
}
