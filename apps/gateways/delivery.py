from apps.gateways.selectors import gateway_urls as endpoints

__all__ = ["endpoints"]
