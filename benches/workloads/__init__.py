"""Generated workloads that several groups share. They are plain data, and do not depend on a scheduler."""
