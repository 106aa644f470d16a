import requests


def direct_session() -> requests.Session:
    """For the installation's own servers, whose traffic must not go to a proxy named in the environment."""
    session = requests.Session()
    session.trust_env = False
    return session


def http_status(url: str) -> int | None:
    """The status with which one of the installation's own servers answers, or None if it does not."""
    try:
        with direct_session() as session:
            return session.get(url, timeout=3, allow_redirects=False).status_code
    except requests.RequestException:
        return None
