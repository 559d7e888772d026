// A kernel module for the tests, in place of a GPU's driver. It gives the real dmem controller one
// region, and serves one device node. Writing a number of bytes to that node charges them to the
// writer's cgroup, until the file is closed. No memory is behind the region.

#include <linux/cgroup_dmem.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/slab.h>

static char *key;
static unsigned long long size;
static unsigned int major, minor;
module_param(key, charp, 0444);
module_param(size, ullong, 0444);
module_param(major, uint, 0444);
module_param(minor, uint, 0444);

static struct dmem_cgroup_region *region;

struct charge {
  struct dmem_cgroup_pool_state *pool;
  u64 bytes;
};

static int open_node(struct inode *inode, struct file *file) {
  file->private_data = kzalloc(sizeof(struct charge), GFP_KERNEL);
  return file->private_data ? 0 : -ENOMEM;
}

// An open file holds one charge. The controller's own error is passed on: EAGAIN past a limit.
static ssize_t write_node(struct file *file, const char __user *text, size_t length, loff_t *at) {
  struct charge *charge = file->private_data;
  if (charge->pool) return -EBUSY;
  int error = kstrtou64_from_user(text, length, 10, &charge->bytes);
  if (!error) error = dmem_cgroup_try_charge(region, charge->bytes, &charge->pool, NULL);
  return error ? error : length;
}

static int close_node(struct inode *inode, struct file *file) {
  struct charge *charge = file->private_data;
  if (charge->pool) dmem_cgroup_uncharge(charge->pool, charge->bytes);
  kfree(charge);
  return 0;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE, .open = open_node, .write = write_node, .release = close_node};

static int __init load(void) {
  if (!key || !size || !major) return -EINVAL;
  region = dmem_cgroup_register_region(&(struct dmem_cgroup_init){.size = size}, "%s", key);
  if (IS_ERR(region)) return PTR_ERR(region);
  int error = __register_chrdev(major, minor, 1, KBUILD_MODNAME, &operations);
  if (error) dmem_cgroup_unregister_region(region);
  return error;
}

static void __exit unload(void) {
  __unregister_chrdev(major, minor, 1, KBUILD_MODNAME);
  dmem_cgroup_unregister_region(region);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A region of device memory for Polydra's tests");
// The kernel lends the controller's functions only to a module whose licence is compatible with it.
MODULE_LICENSE("Dual MIT/GPL");
