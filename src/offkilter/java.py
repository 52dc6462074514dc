"""Finding the Java that Spark needs."""

import os
import re
import shutil
import subprocess

from offkilter.errors import OffkilterError

_SUPPORTED = range(17, 22)


def require_java() -> str:
    """The version of the Java that Spark will start."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(f"{home}/bin/java" if home else "java")
    advice = "Install Java 17 (Debian: apt install openjdk-17-jre-headless), or point JAVA_HOME at it."
    if java is None:
        raise OffkilterError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on PATH'}. {advice}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "((\d+)[^"]*)"', said)
    if not version or int(version[2]) not in _SUPPORTED:
        raise OffkilterError(
            f"Spark needs Java 17 to 21, but {java} is {version[1] if version else 'broken'}. {advice}"
        )
    return version[1]
