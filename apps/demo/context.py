def demo(request):
    return {}
