"""The built-in methods. They use only `sdrx.plugin`, as any other plugin would."""
