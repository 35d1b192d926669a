"""The unit and the system user that `subframes service` installs."""
